import { decodeToken, newSecret } from '../../../shared/api/token.ts';
import { ManagerClient } from '../../../shared/client/client.ts';
import { JOIN_PATH, type JoinAnswer } from '../../../shared/protocol/messages.ts';
import { benchNode } from '../deciding/workload.ts';
import { type Counts, SimulatedAgent } from './agent.ts';

// Usage: fleet.js AGENT_TOKEN NODES, as a child with IPC. It joins that many agents, and answers any message with their counts.

const JOINS_AT_ONCE = 50;

const [token = '', nodes] = process.argv.slice(2);
const credential = decodeToken(token);
const client = new ManagerClient(credential);
const counts: Counts = {
  ...{ fullSets: 0, connected: 0, epoch: 0 },
  ...{ received: 0, running: 0, stopped: 0, networkBytes: 0, lastAtMs: 0 },
};

async function joinEach(indexes: Iterable<number>): Promise<void> {
  for (const index of indexes) {
    const { name, labels, facts } = benchNode(index);
    const secret = newSecret();
    const answer = await client.call<JoinAnswer>('POST', JOIN_PATH, { name, labels, secret });
    const identity = { format: 1 as const, ...credential, ...answer, secret, epoch: 0 };
    await new Promise<void>((synced) => new SimulatedAgent(identity, facts, counts, synced));
  }
}

process.on('message', () => process.send?.(counts, () => undefined));
process.on('disconnect', () => process.exit());
const indexes = Array(Number(nodes)).keys();
await Promise.all(Array.from({ length: JOINS_AT_ONCE }, () => joinEach(indexes)));
client.close();
