import { once } from 'node:events';
import { createServer, type Server } from 'node:net';
import { messageOf } from '../../../shared/util/errors.ts';
import { hasCode } from '../../../shared/util/fs.ts';
import type { EngineInfo } from '../../docker/client.ts';
import { DockerClient } from '../../docker/client.ts';
import { HostFiles } from '../../util/host-files.ts';
import type { HostContext } from '../context.ts';
import { engineFindings, hostFindings, obstacleIn } from './checks.ts';
import { findNetwork, ownerObstacle } from './docker-network.ts';

/** An abstract socket belongs to one network namespace, as the devices do, and is let go when its process ends. */
const LOCK = '\0berth-cluster-network';

/** Snap's engine, one with remapped users, and one outside the agent's container can't bind the agent's files. */
async function seesAgentsFiles({ DockerRootDir, SecurityOptions }: EngineInfo): Promise<boolean> {
  if (DockerRootDir.startsWith('/var/snap/') || SecurityOptions?.includes('name=userns')) return false;
  return new HostFiles('/').has(DockerRootDir);
}

/** Whether this agent may run the cluster network on this host. What can't be found out now is no obstacle. */
export class Admission {
  obstacle: string | undefined;
  /** The host has what it takes, and no other agent runs the network on it. */
  isHostFit = false;
  /** So has the engine, and it is in the agent's network namespace. This is never taken back. */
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

  /** One call at a time. It never rejects. */
  async check(): Promise<void> {
    if (this.isAdmitted) return;
    // Its own connection, since the answer is needed for the first hello, which doesn't wait for anything later.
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
      // An agent that can't use the devices must not keep them from one that can.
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
