import { type ChildProcess, fork } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { type Credential, decodeToken } from '../../../shared/api/token.ts';
import { ManagerClient } from '../../../shared/client/client.ts';
import { localTokenFile } from '../../../shared/util/data-dir.ts';
import { detach, endOfLog, started, tied } from '../../daemon.ts';
import { hasExited, terminate, waitFor } from '../../process.ts';
import { NETWORK_RANGE } from '../deciding/workload.ts';
import type { Counts } from './agent.ts';

const BERTH = fileURLToPath(new URL('../../../cli/main.js', import.meta.url));
const FLEET = fileURLToPath(new URL('fleet.js', import.meta.url));
const PATIENCE_MS = 180_000;
/** The unit of /proc's times. */
const TICK_MS = 10;

/** One manager as users start it, and a process of simulated agents. */
export class Site {
  private readonly folder = mkdtempSync(join(tmpdir(), 'berth-scale-'));
  private readonly logFile = join(this.folder, 'manager.log');
  private readonly flagsOf: (process: string) => string[];
  private manager: ChildProcess | undefined;
  private fleet: ChildProcess | undefined;
  private address = '127.0.0.1:0';

  /** `flagsOf` gives Node's flags for each of its processes. */
  constructor(flagsOf: (process: string) => string[]) {
    this.flagsOf = flagsOf;
    process.on('exit', this.discard);
  }

  get credential(): Credential {
    return decodeToken(readFileSync(localTokenFile(this.folder), 'utf8').trim());
  }

  readonly admin = new ManagerClient(() => this.credential);

  async startManager(): Promise<void> {
    const flags = ['--data-dir', this.folder, '--listen', this.address, '--network-range', NETWORK_RANGE];
    // Its socket would be in the machine's /run, where a real manager may have one.
    const env = { ...process.env, BERTH_SWARM_API: 'off' };
    const tokenFile = localTokenFile(this.folder);
    rmSync(tokenFile, { force: true });
    const nodeFlags = this.flagsOf(this.manager ? 'next-manager' : 'manager');
    this.manager = detach(tied([process.execPath, ...nodeFlags, BERTH, 'manager', ...flags]), this.logFile, { env });
    await started(this.manager, this.logFile, async () => existsSync(tokenFile));
    this.address = this.credential.managers[0] ?? '';
  }

  async stopManager(): Promise<void> {
    if (this.manager) await terminate(this.manager, 'SIGTERM');
  }

  async agentToken(): Promise<string> {
    return (await this.admin.call<{ token: string }>('POST', '/v1/tokens', { kind: 'agent' })).token;
  }

  async startFleet(nodes: number): Promise<void> {
    // In a session of its own, as the manager is, so that the kernel shares the cores evenly between the two.
    this.fleet = fork(FLEET, [await this.agentToken(), String(nodes)], {
      execArgv: this.flagsOf('agents'),
      detached: true,
    });
  }

  /** Gives the agents' counts, once they are as wanted. */
  agentsHave(what: string, isSo: (counts: Counts) => boolean = () => true): Promise<Counts> {
    const probe = async (): Promise<Counts | false> => {
      const { fleet, manager } = this;
      if (!manager || hasExited(manager)) throw new Error(`the manager exited; ${endOfLog(this.logFile)}`);
      if (!fleet?.connected) throw new Error('the agents exited');
      fleet.send('counts');
      const [counts] = (await once(fleet, 'message', { signal: AbortSignal.timeout(PATIENCE_MS) })) as [Counts];
      return isSo(counts) && counts;
    };
    return waitFor(`the agents to have ${what}`, probe, PATIENCE_MS);
  }

  /** The manager's, on all of its threads. */
  cpuMs(): number {
    const [user, system] = this.ownFile('stat').split(') ')[1]?.split(' ').slice(11, 13) ?? [];
    return (Number(user) + Number(system)) * TICK_MS;
  }

  /** The manager's highest resident size, with the pages of its store that it has touched. */
  peakBytes(): number {
    return Number(/VmHWM:\s+(\d+)/.exec(this.ownFile('status'))?.[1]) * 1024;
  }

  /** By the log, since the list of events is too short for a large deploy. */
  timesDeclaredDown(): number {
    return readFileSync(this.logFile, 'utf8').split('is down: its agent is not answering').length - 1;
  }

  async close(): Promise<void> {
    this.admin.close();
    await this.stopManager();
    if (this.fleet?.connected) {
      this.fleet.disconnect();
      await once(this.fleet, 'exit');
    }
    this.discard();
  }

  private readonly discard = (): void => {
    process.off('exit', this.discard);
    this.manager?.kill('SIGKILL');
    rmSync(this.folder, { recursive: true, maxRetries: 3 });
  };

  private ownFile(name: string): string {
    return readFileSync(`/proc/${this.manager?.pid}/${name}`, 'utf8');
  }
}
