import { once } from 'node:events';
import { readFile } from 'node:fs/promises';
import { type AddressInfo, createServer } from 'node:net';
import { join } from 'node:path';
import { Etcd } from '../../manager/store/etcd/connection.ts';
import type { ManagerView } from '../../shared/api/managers.ts';
import type { ClusterView, NewToken } from '../../shared/api/schemas.ts';
import { type Credential, decodeToken } from '../../shared/api/token.ts';
import { ManagerClient } from '../../shared/client/client.ts';
import { localTokenFile } from '../../shared/util/data-dir.ts';
import { messageOf } from '../../shared/util/errors.ts';
import { berthCommand } from '../checkout.ts';
import { tied } from '../daemon.ts';
import { etcdCommand } from '../etcd.ts';
import type { Command } from '../process.ts';
import { insist, Report } from './report.ts';
import type { Settings } from './settings.ts';
import { Victim } from './victim.ts';

const HOST = '127.0.0.1';

/** Below the range from which the kernel picks, or a connection could take a killed manager's port before its restart. */
async function freePort(): Promise<number> {
  return insist(async () => {
    const server = createServer().listen(10_000 + Math.floor(Math.random() * 20_000), HOST);
    await once(server, 'listening');
    const { port } = server.address() as AddressInfo;
    await once(server.close(), 'close');
    return port;
  });
}

/** Real managers with no nodes: one on LMDB, or two on an etcd. It needs no root and no engine. */
export class Loopback {
  readonly settings: Settings;
  readonly report: Report;
  /** By address. */
  readonly managers = new Map<string, Victim>();
  etcd: Etcd | undefined;
  credential!: Credential;
  admin!: ManagerClient;
  private readonly victims: Victim[] = [];

  private constructor(settings: Settings) {
    this.settings = settings;
    this.report = new Report(settings.folder);
  }

  /** Gives whether the run was clean. */
  static async run(settings: Settings, members: number, body: (site: Loopback) => Promise<void>): Promise<boolean> {
    const site = new Loopback(settings);
    try {
      await site.start(members);
      await body(site);
    } catch (error) {
      site.report.fail(messageOf(error));
    }
    site.admin?.close();
    site.etcd?.close();
    await Promise.all(site.victims.map((victim) => victim.kill()));
    site.report.sayCounts();
    return site.report.isClean;
  }

  /** Waits until one leads and any other stands by. */
  async leader(): Promise<{ victim: Victim; epoch: number }> {
    return insist(async () => {
      const views = await this.admin.call<ManagerView[]>('GET', '/v1/managers');
      if (views.filter(({ role }) => role !== 'down').length < this.managers.size) throw new Error('a manager is down');
      const { epoch } = await this.admin.call<ClusterView>('GET', '/v1/cluster');
      return { victim: this.managers.get(this.admin.address ?? '') as Victim, epoch };
    });
  }

  private async start(members: number): Promise<void> {
    const store = this.settings.store === 'etcd' ? await this.startEtcd(members) : 'lmdb';
    const dataDir = await this.startManager(['--store', store]);
    const owner = new ManagerClient(decodeToken(await insist(() => readFile(localTokenFile(dataDir), 'utf8'))));
    const token = async (kind: string): Promise<string> =>
      (await owner.call<NewToken>('POST', '/v1/tokens', { kind })).token;
    if (this.etcd) await this.startManager(['--store', store, '--join', await token('manager')]);
    this.credential = { ...decodeToken(await token('admin')), managers: [...this.managers.keys()] };
    this.admin = new ManagerClient(this.credential);
    owner.close();
  }

  private async startEtcd(size: number): Promise<string> {
    const members = [];
    for (let index = 1; index <= size; index++)
      members.push({ name: `etcd-${index}`, host: HOST, clientPort: await freePort(), peerPort: await freePort() });
    for (const member of members)
      this.startVictim(member.name, etcdCommand(member, members, join(this.settings.folder, member.name)));
    const endpoints = members.map(({ clientPort }) => `${HOST}:${clientPort}`);
    const etcd = new Etcd({ endpoints, prefix: '/berth/' });
    this.etcd = etcd;
    await insist(() => etcd.get('ready'));
    return `etcd://${endpoints}`;
  }

  private async startManager(flags: string[]): Promise<string> {
    const [name, address] = [`manager-${this.managers.size + 1}`, `${HOST}:${await freePort()}`];
    const dataDir = join(this.settings.folder, name);
    const place = ['--data-dir', dataDir, '--listen', address, '--image-lookup', 'off', '--log-level', 'warn'];
    this.managers.set(address, this.startVictim(name, berthCommand(['manager', ...place, ...flags])));
    return dataDir;
  }

  private startVictim(name: string, command: Command): Victim {
    const env = Object.fromEntries(Object.entries(process.env).filter(([key]) => !/^(BERTH|ETCD)_/.test(key)));
    const victim = new Victim(name, { command: tied(command), env }, this.settings.folder, this.report).start();
    this.victims.push(victim);
    return victim;
  }
}
