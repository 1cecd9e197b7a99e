import type { ChildProcess } from 'node:child_process';
import { readFile } from 'node:fs/promises';
import type { NewToken, NodeView, ServiceView } from '../../../../shared/api/schemas.ts';
import { decodeToken } from '../../../../shared/api/token.ts';
import type { StackSpec } from '../../../../shared/model/spec.ts';
import { DEFAULT_PORT } from '../../../../shared/util/address.ts';
import { VERSION } from '../../../../shared/util/version.ts';
import { compile } from '../../../chaos/changes.ts';
import { berthCommand } from '../../../checkout.ts';
import { started } from '../../../daemon.ts';
import { BOX_1, type Lab } from '../../../lab/lab.ts';
import { type Command, terminate } from '../../../process.ts';
import { type Api, openApi } from '../api.ts';
import { labelsOf, MANAGER, PROGRAM, type System, type Workload, workersOf } from '../system.ts';

/** Another version, in a folder of its own. */
export interface Release {
  version: string;
  folder: string;
}

export class Berth implements System {
  readonly listCommand = berthCommand(['ls']);
  readonly env = { BERTH_DATA_DIR: '/srv/berth' };
  private readonly lab: Lab;
  private readonly release: Release | undefined;
  private manager: ChildProcess | undefined;
  private adminToken = '';
  private api!: Api;

  constructor(lab: Lab, release?: Release) {
    this.lab = lab;
    this.release = release;
  }

  async start(): Promise<string> {
    const { lab, env } = this;
    const log = lab.path(MANAGER, 'berth.log');
    this.manager = lab.daemon(MANAGER, 'berth', this.command(['up']), env);
    await started(this.manager, log, async () => (await readFile(log, 'utf8')).includes('Berth is up'));
    // The manager's local token would change when it restarts.
    this.adminToken = await lab.output(MANAGER, this.command(['token', 'admin']), { env });
    this.api = await openApi(lab, MANAGER, DEFAULT_PORT, decodeToken(this.adminToken).secret);
    const { token } = await this.api<NewToken>('POST', '/v1/tokens', { kind: 'agent' });
    for (const host of workersOf(lab))
      lab.daemon(host, 'berth', this.command(['agent']), { ...env, BERTH_JOIN: token });
    return `Berth ${this.release?.version ?? VERSION} on Node ${process.versions.node}`;
  }

  startOn(host: string, flags: string[] = []): void {
    const daemon = this.lab.daemon(
      host,
      'berth',
      this.command([host === MANAGER ? 'up' : 'agent', ...flags]),
      this.env,
    );
    if (host === MANAGER) this.manager = daemon;
  }

  async restartManager(flags: string[]): Promise<void> {
    if (this.manager) await terminate(this.manager, 'SIGTERM');
    this.startOn(MANAGER, flags);
  }

  /** Runs `berth` on any host, as a user who has a token. */
  runOn(host: string, args: string[]): Promise<string> {
    return this.lab.output(host, this.command(args), { env: { BERTH_TOKEN: this.adminToken } });
  }

  async isReady(): Promise<boolean> {
    const nodes = await this.api<NodeView[]>('GET', '/v1/nodes').catch(() => []);
    return nodes.filter(({ status, connected }) => status === 'ready' && connected).length === this.lab.hosts.length;
  }

  async prepare(workload: Workload): Promise<() => Promise<unknown>> {
    const stack = await this.compile(workload);
    return () => this.api('PUT', `/v1/stacks/${workload.name}`, stack);
  }

  async deployCommand(workload: Workload): Promise<Command> {
    await this.compile(workload);
    const file = this.lab.path(MANAGER, `${workload.name}.compose.json`);
    return berthCommand(['deploy', '--detach', '--file', file, workload.name]);
  }

  async isSettled({ name, replicas }: Workload): Promise<boolean> {
    const services = (await this.api<ServiceView[]>('GET', '/v1/services')).filter(({ stack }) => stack === name);
    const running = services.reduce((sum, service) => sum + service.running, 0);
    return running === replicas && services.every(({ update }) => (update?.state ?? 'completed') === 'completed');
  }

  async remove({ name }: Workload): Promise<void> {
    await this.api('DELETE', `/v1/stacks/${name}`);
  }

  private command(args: string[]): Command {
    return berthCommand(args, this.release?.folder);
  }

  private compile(workload: Workload): Promise<StackSpec> {
    const { name, replicas, image = BOX_1, avoidsManager, project } = workload;
    const web = { image, command: PROGRAM, labels: labelsOf(workload) };
    const placement = avoidsManager ? { constraints: [`node.hostname != ${MANAGER}`] } : undefined;
    const services =
      project === undefined
        ? { web: { ...web, deploy: { replicas, placement } } }
        : Object.fromEntries(
            Array.from({ length: replicas }, (_, index) => [`web${index}`, { ...web, restart: 'always' }]),
          );
    return compile(this.lab.path(MANAGER), name, { services });
  }
}
