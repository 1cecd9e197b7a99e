import { renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { ManagerView } from '../../shared/api/managers.ts';
import type { NewToken, NodeView } from '../../shared/api/schemas.ts';
import { type Credential, decodeToken } from '../../shared/api/token.ts';
import { ManagerClient } from '../../shared/client/client.ts';
import { DEFAULT_PORT } from '../../shared/util/address.ts';
import { localTokenFile } from '../../shared/util/data-dir.ts';
import { berthCommand } from '../checkout.ts';
import { etcdCommand } from '../etcd.ts';
import type { Lab } from '../lab/lab.ts';
import type { Command } from '../process.ts';
import { insist, type Report } from './report.ts';
import type { Settings } from './settings.ts';
import { Victim } from './victim.ts';

export const ETCD_PORTS = { clientPort: 2379, peerPort: 2380 };
/** A small file system of its own on each host, so that it can be filled. */
export const MANAGER_DISK = '/srv/manager';
export const AGENT_DATA = '/srv/agent';

export type Role = 'manager' | 'agent' | 'etcd';

/** A cluster in a lab. Each host has an agent; on etcd also a manager and a member, and on LMDB the first has the manager. */
export class Site {
  readonly lab: Lab;
  readonly settings: Settings;
  readonly report: Report;
  readonly hosts: string[];
  readonly managerHosts: string[];
  /** An admin's, that names every manager. */
  credential!: Credential;
  admin!: ManagerClient;
  private readonly victims = new Map<string, Victim>();

  constructor(lab: Lab, settings: Settings, report: Report) {
    this.lab = lab;
    this.settings = settings;
    this.report = report;
    this.hosts = lab.hosts;
    this.managerHosts = settings.store === 'etcd' ? this.hosts : this.hosts.slice(0, 1);
  }

  async start(): Promise<void> {
    const { lab, hosts } = this;
    const [first = '', ...standbys] = this.managerHosts;
    if (this.settings.store === 'etcd') await this.startEtcd();
    await this.startManager(first, []);
    const local = decodeToken(await insist(() => lab.output(first, ['cat', localTokenFile(MANAGER_DISK)])));
    const owner = new ManagerClient({ ...local, managers: [this.managerAddress(first)] });
    const token = async (kind: string): Promise<string> =>
      (await insist(() => owner.call<NewToken>('POST', '/v1/tokens', { kind }))).token;
    for (const host of standbys) await this.startManager(host, ['--join', await token('manager')]);
    const join = await token('agent');
    for (const host of hosts)
      this.startBerth('agent', host, ['--data-dir', AGENT_DATA, '--name', host, '--join', join]);
    const managers = this.managerHosts.map((host) => this.managerAddress(host));
    this.credential = { ...decodeToken(await token('admin')), managers };
    this.admin = new ManagerClient(this.credential);
    owner.close();
    await insist(async () => {
      const [absent] = await this.absentees();
      if (absent) throw new Error(absent);
    });
  }

  async stop(): Promise<void> {
    await Promise.all([...this.victims.values()].map((victim) => victim.kill()));
  }

  victim(role: Role, host: string): Victim {
    return this.victims.get(`${role}-${host}`) as Victim;
  }

  /** The nodes and managers that are not back. */
  async absentees(): Promise<string[]> {
    const nodes = await this.admin.call<NodeView[]>('GET', '/v1/nodes');
    const managers = await this.admin.call<ManagerView[]>('GET', '/v1/managers');
    const isReady = ({ status, connected, network }: NodeView): boolean =>
      status === 'ready' && connected && Boolean(network?.subnet) && !network?.obstacle;
    const names = nodes.filter(isReady).map(({ name }) => name);
    const addresses = managers.flatMap((manager) => (manager.role === 'down' ? [] : manager.addresses));
    return [
      ...this.hosts.filter((host) => !names.includes(host)).map((host) => `the node ${host} is not ready`),
      ...this.managerHosts
        .filter((host) => !addresses.includes(this.managerAddress(host)))
        .map((host) => `the manager on ${host} is not up`),
    ];
  }

  /** The host of the manager that answered last, which is the leader if there is one. */
  async leaderHost(): Promise<string | undefined> {
    const { admin } = this;
    (await admin.open('GET', '/v1/cluster', undefined, AbortSignal.timeout(1000)).catch(() => undefined))?.resume();
    return this.managerHosts.find((host) => this.managerAddress(host) === admin.address);
  }

  setClock(role: Role, host: string, aheadMs: number): void {
    const file = this.clockFile(role, host);
    writeFileSync(`${file}.new`, String(aheadMs));
    renameSync(`${file}.new`, file);
  }

  private clockFile(role: Role, host: string): string {
    return join(this.lab.path(host), `${role}.clock`);
  }

  private managerAddress(host: string): string {
    return `${this.lab.address(host)}:${DEFAULT_PORT}`;
  }

  private async startEtcd(): Promise<void> {
    const members = this.hosts.map((name) => ({ name, host: this.lab.address(name), ...ETCD_PORTS }));
    for (const member of members) this.startVictim('etcd', member.name, etcdCommand(member, members, '/srv/etcd'));
    await insist(async () => {
      const answer = await fetch(`http://${members[0]?.host}:${ETCD_PORTS.clientPort}/health`);
      if (!answer.ok) throw new Error('etcd has no leader');
    });
  }

  private async startManager(host: string, flags: string[]): Promise<void> {
    const { lab, hosts } = this;
    await lab.output(host, ['mount', '--mkdir', '-t', 'tmpfs', '-o', 'size=128m', 'tmpfs', MANAGER_DISK]);
    const store = this.settings.store === 'etcd' ? `etcd://${hosts.map((each) => lab.address(each))}` : 'lmdb';
    const place = ['--data-dir', MANAGER_DISK, '--advertise', this.managerAddress(host), '--store', store];
    this.startBerth('manager', host, [...place, ...flags]);
  }

  private startBerth(role: Role, host: string, flags: string[]): void {
    this.setClock(role, host, 0);
    this.startVictim(role, host, berthCommand([role, '--log-level', 'debug', ...flags]), {
      NODE_OPTIONS: `--import=${new URL('./clock.js', import.meta.url)}`,
      CHAOS_CLOCK_FILE: this.clockFile(role, host),
    });
  }

  private startVictim(role: Role, host: string, command: Command, env: NodeJS.ProcessEnv = {}): void {
    const launch = { command: this.lab.command(host, command, '/'), env: this.lab.env(host, env) };
    const name = `${role}-${host}`;
    this.victims.set(name, new Victim(name, launch, this.settings.folder, this.report).start());
  }
}
