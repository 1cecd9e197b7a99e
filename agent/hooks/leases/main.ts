// The lease keeper's process. The agent starts it, and it outlives the agent. It ends once it has no lease.
import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { createServer } from 'node:net';
import { uptime } from 'node:os';
import { json, text } from 'node:stream/consumers';
import type { Credential } from '../../../shared/api/token.ts';
import { ManagerClient } from '../../../shared/client/client.ts';
import { LEASE_MS, leasePath } from '../../../shared/model/lease.ts';
import { systemClock } from '../../../shared/util/clock.ts';
import { askStandby } from './datagrams.ts';
import { Keeper, type KeeperRequest } from './keeper.ts';

const [, , socketPath = ''] = process.argv;
/** One process of each running container, so that /proc need not be searched at every renewal. */
const knownPids = new Map<string, string>();
let credential: Credential;
let manager: ManagerClient | undefined;

function isIn(pid: string, containerId: string): boolean {
  try {
    return readFileSync(`/proc/${pid}/cgroup`, 'utf8').includes(containerId);
  } catch {
    return false;
  }
}

/** Read from /proc, which works when Docker hangs. */
function pidsOf(containerId: string): string[] {
  return readdirSync('/proc').filter((name) => /^\d+$/.test(name) && isIn(name, containerId));
}

const keeper = new Keeper({
  clock: systemClock,
  uptimeMs: () => uptime() * 1000,
  askStandby,
  async askManager({ id }, isRunning) {
    manager ??= new ManagerClient(() => credential);
    const answer = await json(
      await manager.open('PUT', leasePath(id), { isRunning }, AbortSignal.timeout(LEASE_MS / 2)),
    );
    return (answer as { isRenewed?: boolean }).isRenewed === true;
  },
  isRunning(containerId) {
    const known = knownPids.get(containerId);
    const pid = known && isIn(known, containerId) ? known : pidsOf(containerId)[0];
    if (pid) knownPids.set(containerId, pid);
    else knownPids.delete(containerId);
    return pid !== undefined;
  },
  kill(containerId) {
    for (const pid of pidsOf(containerId)) {
      try {
        process.kill(Number(pid), 'SIGKILL');
      } catch {
        // It has ended by itself.
      }
    }
  },
});

const server = createServer({ allowHalfOpen: true }, async (socket) => {
  socket.on('error', () => undefined);
  try {
    const request: KeeperRequest & { credential: Credential } = JSON.parse(
      await text(socket.iterator({ destroyOnReturn: false })),
    );
    credential = request.credential;
    const status = JSON.stringify(keeper.update(request));
    if (keeper.isIdle) server.close();
    socket.end(status, () => keeper.isIdle && process.exit());
  } catch {
    // An agent that is killed may leave half a request.
    socket.destroy();
  }
});

process.title = 'berth-lease-keeper';
await rm(socketPath, { force: true });
await once(server.listen(socketPath), 'listening');
process.stdout.on('error', () => undefined).write('ready\n');
