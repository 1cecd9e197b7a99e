import { text } from 'node:stream/consumers';
import type { ClusterEvent, NodeView, ServiceView } from '../../../shared/api/schemas.ts';
import { decodeToken } from '../../../shared/api/token.ts';
import type { MoveView } from '../../../shared/api/volumes.ts';
import { ManagerClient } from '../../../shared/client/client.ts';
import { DEFAULT_PORT } from '../../../shared/util/address.ts';
import { berthCommand } from '../../checkout.ts';
import { HUB, type Lab } from '../../lab/lab.ts';
import type { Result } from '../../process.ts';
import { insist, type Report, settle } from '../report.ts';
import { Victim } from '../victim.ts';
import type { Service } from './services.ts';

const DATA_DIR = '/srv/berth';
/** For a command, and for each thing that the cluster has to get done. */
const PATIENCE_MS = 180_000;

/** A manager on the hub, so that any host can be lost, and an agent on each host. */
export class Cluster {
  readonly lab: Lab;
  readonly report: Report;
  readonly hosts: string[];
  readonly services: Service[];
  /** Only for looking. Every change is made with the CLI. */
  private api!: ManagerClient;
  private readonly folder: string;
  private readonly daemons = new Map<string, Victim>();
  private lastEvent = 0;

  constructor(lab: Lab, services: Service[], folder: string, report: Report) {
    this.lab = lab;
    this.hosts = lab.hosts;
    this.services = services;
    this.folder = folder;
    this.report = report;
  }

  async start(): Promise<void> {
    const { lab } = this;
    const address = `${lab.address(HUB)}:${DEFAULT_PORT}`;
    this.startDaemon(HUB, ['manager', '--advertise', address]);
    this.api = new ManagerClient(decodeToken(await insist(() => this.berth('token', 'admin'))));
    const token = await this.berth('token', 'agent');
    for (const host of this.hosts) this.startDaemon(host, ['agent', '--name', host, '--join', token]);
    await this.until('the nodes to join', () => this.absentNodes());
  }

  async stop(): Promise<void> {
    await Promise.all([...this.daemons.values()].map((daemon) => daemon.kill()));
  }

  /** A host's agent, or the hub's manager. */
  daemon(host: string): Victim {
    return this.daemons.get(host) as Victim;
  }

  /** Runs the CLI, whatever its exit code. */
  async tryBerth(...args: string[]): Promise<Result> {
    const options = { env: { BERTH_DATA_DIR: DATA_DIR }, timeoutMs: PATIENCE_MS };
    this.report.note(`berth ${args.join(' ')}`);
    const result = await this.lab.run(HUB, berthCommand(args), options);
    const shown = args[0] === 'token' || args.includes('--json') ? '' : result.stdout;
    this.report.note(`berth ${args.join(' ')} ended with ${result.code}\n${shown}${result.stderr}`.trim());
    return result;
  }

  async berth(...args: string[]): Promise<string> {
    const { code, stdout, stderr } = await this.tryBerth(...args);
    if (code !== 0) throw new Error(`berth ${args.join(' ')} ended with ${code}: ${stderr}`);
    return stdout.trim();
  }

  get<Answer>(path: string): Promise<Answer> {
    return this.api.call<Answer>('GET', path);
  }

  async newEvents(): Promise<ClusterEvent[]> {
    const body = await text(await this.api.open('GET', `/v1/events?after=${this.lastEvent}&limit=10000`, undefined));
    const events = body.split('\n').flatMap((line) => (line.trim() ? [JSON.parse(line) as ClusterEvent] : []));
    this.lastEvent = events.at(-1)?.sequence ?? this.lastEvent;
    return events;
  }

  /** Waits until `look` finds nothing wrong. */
  async until(what: string, look: () => Promise<string[]>): Promise<void> {
    const wrong = await settle(look, PATIENCE_MS);
    if (wrong.length > 0) throw new Error(`gave up waiting for ${what}: ${wrong.join('; ')}`);
  }

  /** The service's running containers, by the engines' word. */
  async containersOf({ name }: Service, hosts = this.hosts): Promise<{ host: string; id: string }[]> {
    const lists = hosts.map(async (host) => {
      const running = await this.lab.engine(host).listContainers({ filters: { label: [`berth.service=${name}`] } });
      return running.map(({ Id }) => ({ host, id: Id }));
    });
    return (await Promise.all(lists)).flat();
  }

  async hostOf(service: Service): Promise<string> {
    return insist(async () => {
      const [container, ...others] = await this.containersOf(service);
      if (!container || others.length > 0) throw new Error(`${service.name} doesn't have exactly one container`);
      return container.host;
    });
  }

  /** Waits until no move is under way, and the services acknowledge transactions. */
  async untilWriting(services = this.services): Promise<void> {
    await this.until('the moves to end', async () =>
      (await this.get<MoveView[]>('/v1/volume-moves'))
        .filter((move) => services.some(({ name }) => move.services.includes(name)))
        .map(({ volumes, state, reason }) => `the move of ${volumes} is ${state}: ${reason}`),
    );
    const sinceMs = Date.now();
    await this.until('transactions', async () =>
      services.flatMap(({ name, history }) => ((history.latest?.atMs ?? 0) > sinceMs ? [] : `${name} makes none`)),
    );
  }

  /** Waits until every node is back, and each standby has a copy from after the first transaction of the newest run. */
  async untilCopied(): Promise<void> {
    await this.until('the standbys', async () => {
      const views = await this.get<ServiceView[]>('/v1/services');
      const behind = this.services.flatMap(({ name, history }) => {
        const { standby } = views.find((view) => view.name === name) ?? {};
        const first = history.acks.findLast(({ n }) => n === 1);
        const isCopied = history.latest && first && Date.parse(standby?.asOf ?? '') > first.atMs && !standby?.problem;
        return isCopied ? [] : `${name} has ${JSON.stringify(standby)}`;
      });
      return behind.length > 0 ? behind : this.absentNodes();
    });
  }

  async absentNodes(): Promise<string[]> {
    const nodes = await this.get<NodeView[]>('/v1/nodes');
    const ready = nodes.filter(({ status, connected }) => status === 'ready' && connected).map(({ name }) => name);
    return this.hosts.filter((host) => !ready.includes(host)).map((host) => `${host} is not ready`);
  }

  private startDaemon(host: string, args: string[]): void {
    const { lab } = this;
    const command = lab.command(host, berthCommand([...args, '--data-dir', DATA_DIR, '--log-level', 'debug']), '/');
    const daemon = new Victim(`${args[0]}-${host}`, { command, env: lab.env(host) }, this.folder, this.report);
    this.daemons.set(host, daemon.start());
  }
}
