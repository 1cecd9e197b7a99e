import { setTimeout as sleep } from 'node:timers/promises';
import type Docker from 'dockerode';
import { BOX_1, type Lab } from '../../../lab/lab.ts';
import type { Command } from '../../../process.ts';
import { LABEL } from '../events.ts';
import { labelsOf, MANAGER, NETWORK, PROGRAM, releaseOf, type System, type Workload, workersOf } from '../system.ts';

/** With its jitter. */
const DEFAULT_HEARTBEAT_MS = 5500;

interface Service {
  Version: { Index: number };
  Spec: { Name: string };
  UpdateStatus?: { State: string };
}

export class Swarm implements System {
  readonly listCommand: Command = ['docker', 'service', 'ls'];
  private readonly lab: Lab;
  private readonly engine: Docker;

  constructor(lab: Lab) {
    this.lab = lab;
    this.engine = lab.engine(MANAGER);
  }

  async start(): Promise<string> {
    const { lab } = this;
    await lab.docker(MANAGER, 'swarm', 'init', '--advertise-addr', lab.address(MANAGER));
    const token = await lab.docker(MANAGER, 'swarm', 'join-token', '--quiet', 'worker');
    const join = ['swarm', 'join', '--token', token, lab.address(MANAGER)];
    await Promise.all(workersOf(lab).map((host) => lab.docker(host, ...join)));
    await this.engine.createNetwork({ Name: NETWORK, Driver: 'overlay' });
    return `Swarm ${(await this.engine.version()).Version}`;
  }

  async isReady(): Promise<boolean> {
    const nodes: { Status: { State: string } }[] = await this.engine.listNodes();
    return nodes.filter(({ Status }) => Status.State === 'ready').length === this.lab.hosts.length;
  }

  async prepare(workload: Workload): Promise<() => Promise<unknown>> {
    const { name, replicas, isTuned, isConnected, image = BOX_1, avoidsManager } = workload;
    const spec = {
      Name: name,
      Mode: { Replicated: { Replicas: replicas } },
      TaskTemplate: {
        ContainerSpec: { Image: image, Args: PROGRAM, Labels: labelsOf(workload) },
        ...(avoidsManager && { Placement: { Constraints: [`node.hostname != ${MANAGER}`] } }),
        ...(isTuned && { RestartPolicy: { Condition: 'any', Delay: 0 } }),
        ...(isConnected && { Networks: [{ Target: NETWORK }] }),
      },
      // A virtual address would need IPVS, which not every kernel has. The traffic goes to a task's own address anyway.
      ...(isConnected && { EndpointSpec: { Mode: 'dnsrr' } }),
    };
    const version = (await this.find(name))?.Version.Index;
    if (version === undefined) return () => this.engine.createService(spec);
    return () => this.engine.getService(name).update({ _query: { version }, _body: spec });
  }

  async deployCommand(workload: Workload): Promise<Command> {
    const flags = ['--detach', '--name', workload.name, '--container-label', `${LABEL}=${releaseOf(workload)}`];
    return ['docker', 'service', 'create', ...flags, BOX_1, ...PROGRAM];
  }

  async isSettled({ name, replicas }: Workload): Promise<boolean> {
    const filters = JSON.stringify({ service: [name], 'desired-state': ['running'] });
    const tasks: { Status: { State: string } }[] = await this.engine.listTasks({ filters });
    const running = tasks.filter(({ Status }) => Status.State === 'running');
    return running.length === replicas && (await this.find(name))?.UpdateStatus?.State !== 'updating';
  }

  async remove({ name }: Workload): Promise<void> {
    await this.engine.getService(name).remove();
  }

  /** It waits for three heartbeats. Its nodes learn of the new period at their next. */
  async shortenTimeout(): Promise<void> {
    await this.lab.docker(MANAGER, 'swarm', 'update', '--dispatcher-heartbeat', '2s');
    await sleep(DEFAULT_HEARTBEAT_MS);
  }

  private async find(name: string): Promise<Service | undefined> {
    return ((await this.engine.listServices()) as Service[]).find(({ Spec }) => Spec.Name === name);
  }
}
