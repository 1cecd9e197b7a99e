import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Cluster } from '../../cli/client/cluster.ts';
import { chooseSource } from '../../cli/client/credential.ts';
import { type Relay, startRelay } from '../../cli/ui/relay.ts';
import { type RunningManager, startManager } from '../../manager/index.ts';
import type { NewToken, TokenRequest } from '../../shared/api/schemas.ts';
import { decodeToken, newSecret } from '../../shared/api/token.ts';
import { ManagerClient } from '../../shared/client/client.ts';
import type { ContainerSpec, ServiceSpec } from '../../shared/model/spec.ts';
import { JOIN_PATH, type JoinAnswer } from '../../shared/protocol/messages.ts';
import { type Host, StandIn } from './stand-in.ts';

const JOINS_AT_ONCE = 25;
/** Long, since one busy process plays every part. */
const NODE_TIMEOUT_MS = 120_000;

export type Sketch = ContainerSpec &
  Partial<Omit<ServiceSpec, 'name' | 'task'> & Pick<ServiceSpec['task'], 'placement'>>;

interface Settings {
  nodeTimeoutMs?: number;
  lookUpImages?: boolean;
}

/** A real manager on loopback, with stand-ins for nodes and what `berth ui` serves. */
export class Stage {
  readonly dataDir: string;
  readonly cluster: Cluster;
  readonly nodes = new Map<string, StandIn>();
  /** The manager's, which stays through its restarts. */
  address = '127.0.0.1:0';
  private readonly relays: Relay[] = [];
  private readonly settings: Settings;
  private manager: RunningManager | undefined;

  private constructor(dataDir: string, settings: Settings) {
    this.settings = settings;
    this.dataDir = dataDir;
    this.cluster = new Cluster(async () =>
      (await chooseSource({ cluster: undefined, dataDir, isLocal: true }, {})).find(),
    );
  }

  static async open(settings: Settings = {}): Promise<Stage> {
    const stage = new Stage(await mkdtemp(join(tmpdir(), 'berth-stage-')), settings);
    await stage.startManager();
    return stage;
  }

  async startManager(): Promise<void> {
    const port = Number(this.address.split(':')[1]);
    const log = { debug() {}, info() {}, warn() {}, error: console.error };
    const options = { dataDir: this.dataDir, advertise: [], nodeTimeoutMs: NODE_TIMEOUT_MS, log };
    this.manager = await startManager({ ...options, ...this.settings, listen: { host: '127.0.0.1', port } });
    this.address = this.manager.addresses[0] as string;
  }

  async stopManager(): Promise<void> {
    await this.manager?.stop();
    this.manager = undefined;
  }

  async token(request: TokenRequest): Promise<string> {
    return (await this.cluster.call<NewToken>('POST', '/v1/tokens', request)).token;
  }

  async join(hosts: Host[], role: TokenRequest['role'] = 'worker'): Promise<void> {
    const credential = decodeToken(await this.token({ kind: 'agent', role }));
    const client = new ManagerClient(credential);
    const joinOne = async (host: Host): Promise<void> => {
      const request = { name: host.name, labels: host.labels ?? {}, secret: newSecret() };
      const { clusterId } = await client.call<JoinAnswer>('POST', JOIN_PATH, request);
      const node = new StandIn(host, { credential: { ...credential, secret: request.secret }, clusterId });
      this.nodes.set(host.name, node);
      await node.connect();
    };
    try {
      for (let at = 0; at < hosts.length; at += JOINS_AT_ONCE)
        await Promise.all(hosts.slice(at, at + JOINS_AT_ONCE).map(joinOne));
    } finally {
      client.close();
    }
  }

  async deploy(stack: string, sketches: Record<string, Sketch>): Promise<void> {
    const services = Object.entries(sketches).map(([name, sketch]): ServiceSpec => {
      const { mode = 'replicated', replicas, labels, updateConfig, schedule, placement = {}, ...container } = sketch;
      return { name, mode, replicas, labels, updateConfig, schedule, task: { container, placement } };
    });
    await this.cluster.call('PUT', `/v1/stacks/${stack}`, { name: stack, services, keep: [] });
  }

  /** Gives the link. */
  async relay(): Promise<string> {
    const relay = await startRelay(this.cluster, 0);
    this.relays.push(relay);
    return relay.url;
  }

  async close(): Promise<void> {
    for (const relay of this.relays) relay.close();
    for (const node of this.nodes.values()) node.disconnect();
    this.cluster.close();
    await this.stopManager();
    await rm(this.dataDir, { recursive: true, force: true });
  }
}
