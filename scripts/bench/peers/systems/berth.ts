import { readFile } from 'node:fs/promises';
import type { NewToken, NodeView, ServiceView } from '../../../../shared/api/schemas.ts';
import { decodeToken } from '../../../../shared/api/token.ts';
import type { StackSpec } from '../../../../shared/model/spec.ts';
import { DEFAULT_PORT } from '../../../../shared/util/address.ts';
import { localTokenFile } from '../../../../shared/util/data-dir.ts';
import { VERSION } from '../../../../shared/util/version.ts';
import { compile } from '../../../chaos/changes.ts';
import { berthCommand } from '../../../checkout.ts';
import { started } from '../../../daemon.ts';
import { BOX_1, type Lab } from '../../../lab/lab.ts';
import type { Command } from '../../../process.ts';
import { type Api, openApi } from '../api.ts';
import { labelsOf, MANAGER, PROGRAM, type System, type Workload, workersOf } from '../system.ts';

export class Berth implements System {
  readonly listCommand = berthCommand(['ls']);
  readonly env = { BERTH_DATA_DIR: '/srv/berth' };
  private readonly lab: Lab;
  private api!: Api;

  constructor(lab: Lab) {
    this.lab = lab;
  }

  async start(): Promise<string> {
    const { lab, env } = this;
    const log = lab.path(MANAGER, 'berth.log');
    const manager = lab.daemon(MANAGER, 'berth', berthCommand(['up']), env);
    await started(manager, log, async () => (await readFile(log, 'utf8')).includes('Berth is up'));
    const { secret } = decodeToken((await readFile(localTokenFile(lab.path(MANAGER, 'srv/berth')), 'utf8')).trim());
    this.api = await openApi(lab, MANAGER, DEFAULT_PORT, secret);
    const { token } = await this.api<NewToken>('POST', '/v1/tokens', { kind: 'agent' });
    for (const host of workersOf(lab))
      lab.daemon(host, 'berth', berthCommand(['agent']), { ...env, BERTH_JOIN: token });
    return `Berth ${VERSION} on Node ${process.versions.node}`;
  }

  async isReady(): Promise<boolean> {
    const nodes = await this.api<NodeView[]>('GET', '/v1/nodes');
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
    const service = (await this.api<ServiceView[]>('GET', '/v1/services')).find(({ stack }) => stack === name);
    return service?.running === replicas && (service.update?.state ?? 'completed') === 'completed';
  }

  async remove({ name }: Workload): Promise<void> {
    await this.api('DELETE', `/v1/stacks/${name}`);
  }

  private compile(workload: Workload): Promise<StackSpec> {
    const web = { image: BOX_1, command: PROGRAM, labels: labelsOf(workload), deploy: { replicas: workload.replicas } };
    return compile(this.lab.path(MANAGER), workload.name, { services: { web } });
  }
}
