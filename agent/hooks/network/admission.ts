import { once } from 'node:events';
import { createServer, type Server } from 'node:net';
import type { Cancel, Clock } from '../../../shared/util/clock.ts';
import { messageOf } from '../../../shared/util/errors.ts';
import { hasCode } from '../../../shared/util/fs.ts';
import type { EngineInfo } from '../../docker/client.ts';
import { DockerClient } from '../../docker/client.ts';
import { HostFiles } from '../../util/host-files.ts';
import type { HostContext } from '../context.ts';
import { engineFindings, hostFindings, obstacleIn } from './checks.ts';
import { findNetwork, ownerObstacle } from './docker-network.ts';

/**
 * The lock is an abstract socket: like the network's devices it belongs to one network namespace, and it is freed when
 * its process ends.
 */
const LOCK = '\0berth-cluster-network';

/**
 * Whether the engine can bind-mount the agent's files. It can't if it is from snap, remaps users, or runs outside the
 * agent's container.
 */
async function seesAgentsFiles({ DockerRootDir, SecurityOptions }: EngineInfo): Promise<boolean> {
  if (DockerRootDir.startsWith('/var/snap/') || SecurityOptions?.includes('name=userns')) return false;
  return new HostFiles('/').has(DockerRootDir);
}

/**
 * Decides whether this agent may run the cluster network on this host. A check that can't be made now is not an
 * obstacle.
 */
export class Admission {
  /** Why the node can't join the cluster network, with the remedy. */
  obstacle: string | undefined;
  /** The host passes its checks, and no other agent runs the network on it. */
  isHostFit = false;
  /** The engine passes its checks too, and is in the agent's network namespace. Once true, this stays true. */
  isAdmitted = false;
  canBindFiles = false;
  private readonly context: HostContext;
  private readonly signal: AbortSignal;
  private lock: Server | undefined;
  private isEngineUnfit = false;

  constructor(context: HostContext, signal: AbortSignal) {
    this.context = context;
    this.signal = signal;
  }

  /** Runs the checks, until the node is admitted. It never rejects. Wait for one call before the next. */
  async check(): Promise<void> {
    if (this.isAdmitted) return;
    // This uses a client of its own, because the agent's first hello needs the answer and doesn't wait for the engine
    // session.
    const api = new DockerClient({}, this.context.clock, this.signal);
    const asking = Promise.all([engineFindings(api), findNetwork(api)]).catch(() => undefined);
    try {
      const hostObstacle = this.isHostFit ? undefined : (obstacleIn(await hostFindings()) ?? (await this.takeLock()));
      this.isHostFit = hostObstacle === undefined;
      if (!this.isHostFit || !this.isEngineUnfit) this.obstacle = hostObstacle;
      const answer = await asking;
      if (!this.isHostFit || !answer) return;
      const [{ findings, info }, network] = answer;
      this.canBindFiles = await seesAgentsFiles(info);
      this.obstacle = obstacleIn(findings) ?? ownerObstacle(network, this.context.owner);
      this.isEngineUnfit = this.obstacle !== undefined;
      this.isAdmitted = !this.isEngineUnfit;
      // Free the lock, so that an agent that can't use the devices doesn't keep them from one that can.
      if (this.isEngineUnfit) await this.close();
    } catch (error) {
      this.context.log.warn({}, `can't tell yet whether this node can join the cluster network: ${messageOf(error)}`);
    }
  }

  async close(): Promise<void> {
    const { lock } = this;
    this.lock = undefined;
    this.isHostFit = false;
    if (lock) await once(lock.close(), 'close');
  }

  private async takeLock(): Promise<string | undefined> {
    const lock = createServer((socket) => socket.destroy());
    try {
      await once(lock.listen(LOCK), 'listening');
      this.lock = lock.unref();
      return undefined;
    } catch (error) {
      if (!hasCode(error, 'EADDRINUSE')) throw error;
      return 'another agent runs the cluster network on this host; stop that one, or give this one a host of its own';
    }
  }
}

const WAIT_FOR_MANAGER_MS = 3000;
const WAIT_FOR_VERDICT_MS = 10_000;

/**
 * Keeps a saved network off the host until a manager has accepted this agent, or none seems to be there. A clone of a
 * live node has that node's subnet and key, and would take its traffic.
 */
export class VerdictWait {
  private readonly clock: Clock;
  private readonly onTimeout: () => void;
  private cancel: Cancel | undefined;

  constructor(clock: Clock, onTimeout: () => void) {
    this.clock = clock;
    this.onTimeout = onTimeout;
  }

  get isAwaited(): boolean {
    return this.cancel !== undefined;
  }

  expect(delayMs = WAIT_FOR_MANAGER_MS): void {
    this.end();
    this.cancel = this.clock.after(delayMs, () => {
      this.end();
      this.onTimeout();
    });
  }

  /** A manager takes a few seconds to find out whether the node's other agent is alive. */
  managerFound(): void {
    if (this.isAwaited) this.expect(WAIT_FOR_VERDICT_MS);
  }

  end(): void {
    this.cancel?.();
    this.cancel = undefined;
  }
}
