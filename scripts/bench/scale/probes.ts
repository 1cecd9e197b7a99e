import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { decodeToken, newSecret } from '../../../shared/api/token.ts';
import { ManagerClient } from '../../../shared/client/client.ts';
import { JOIN_PATH, type JoinAnswer, type ManagerMessage } from '../../../shared/protocol/messages.ts';
import { messageOf } from '../../../shared/util/errors.ts';
import { VERSION } from '../../../shared/util/version.ts';
import { median, percentile } from '../statistics.ts';
import { openSocket } from './agent.ts';
import type { Site } from './site.ts';

const READ_EVERY_MS = 20;
const HEARTBEAT_EVERY_MS = 10;
/** Connections, opened beforehand. A read that finds its own busy waits, and that counts in its time. */
const READERS = 16;

export interface Latency {
  medianMs: number;
  p99Ms: number;
  maxMs: number;
  count: number;
  /** Why the first question that got no answer didn't. Such a one counts as endless. */
  failure: string | undefined;
}

/** Asks once, and resolves at the answer. */
export interface Probe {
  everyMs: number;
  ask(index: number): Promise<unknown>;
  close(): void;
}

/**
 * Asks on a fixed timetable, whether or not earlier answers have come, and times each from when it was due. A prober
 * that waited for each answer would note a long stall as one slow sample.
 */
export async function sample({ everyMs, ask }: Pick<Probe, 'everyMs' | 'ask'>, until: AbortSignal): Promise<Latency> {
  const startMs = performance.now();
  const answers: Promise<number>[] = [];
  let failure: string | undefined;
  const failed = (error: unknown): number => {
    failure ??= messageOf(error);
    return Infinity;
  };
  do {
    const dueMs = startMs + answers.length * everyMs;
    if (dueMs > performance.now()) await sleep(dueMs - performance.now());
    const timed = (): number => performance.now() - dueMs;
    answers.push(ask(answers.length).then(timed, failed));
  } while (!until.aborted);
  const times = await Promise.all(answers);
  return {
    medianMs: median(times),
    p99Ms: percentile(times, 0.99),
    maxMs: percentile(times, 1),
    count: times.length,
    failure,
  };
}

/** In turn the cluster, one node, and one node's tasks. */
export async function readProbe(site: Site, nodes: number): Promise<Probe> {
  const client = new ManagerClient(site.credential);
  const read = (index: number): Promise<unknown> => {
    const name = `n${index % nodes}`;
    return client.call('GET', ['/v1/cluster', `/v1/nodes/${name}`, `/v1/tasks?node=${name}`][index % 3] ?? '');
  };
  const latest: Promise<unknown>[] = [];
  const ask = (index: number): Promise<unknown> => {
    const answer = Promise.allSettled([latest[index % READERS]]).then(() => read(index));
    latest[index % READERS] = answer;
    return answer;
  };
  await Promise.all(Array.from({ length: READERS }, (_, index) => ask(index)));
  return { everyMs: READ_EVERY_MS, ask, close: () => client.close() };
}

/** One more node, with no engine. It is in this process, so that the busy simulator's own delays are not counted. */
export async function heartbeatProbe(site: Site): Promise<Probe> {
  const credential = decodeToken(await site.agentToken());
  const [client, secret, name] = [new ManagerClient(credential), newSecret(), 'probe'];
  const { clusterId } = await client.call<JoinAnswer>('POST', JOIN_PATH, { name, labels: {}, secret });
  await site.admin.call('PATCH', `/v1/nodes/${name}`, { availability: 'pause' });
  client.close();

  const { socket } = await openSocket(credential.managers[0] ?? '', secret);
  const waiting: { resolve(value?: undefined): void; reject(error: unknown): void }[] = [];
  const send = (message: object): void => socket.send(JSON.stringify(message));
  socket.on('message', (bytes) => {
    const message: ManagerMessage = JSON.parse(String(bytes));
    if (message.type === 'heartbeat') waiting.shift()?.resolve();
    // A deploy asks every node about earlier data, and would wait seconds for one that never answers.
    if (message.type === 'call') send({ type: 'end', stream: message.stream, error: 'it has no engine' });
  });
  socket.on('close', () => {
    for (const { reject } of waiting) reject(new Error('closed'));
  });
  const facts = { hostname: name, address: '127.0.0.1', fingerprint: {} };
  send({ type: 'hello', instance: name, version: VERSION, clusterId, epoch: 0, facts, taskIds: [] });
  await once(socket, 'message');
  return {
    everyMs: HEARTBEAT_EVERY_MS,
    ask: () =>
      new Promise((resolve, reject) => {
        if (socket.readyState !== socket.OPEN) throw new Error('closed');
        waiting.push({ resolve, reject });
        send({ type: 'heartbeat' });
      }),
    close() {
      send({ type: 'goodbye' });
      socket.close();
    },
  };
}
