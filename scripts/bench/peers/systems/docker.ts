import type Docker from 'dockerode';
import { BOX_1, type Lab } from '../../../lab/lab.ts';
import type { Command } from '../../../process.ts';
import { LABEL } from '../events.ts';
import { labelsOf, MANAGER, NETWORK, PROGRAM, releaseOf, type System, type Workload } from '../system.ts';

/** No orchestrator: each container is created and started through its engine's API, all at once. */
export class BareDocker implements System {
  readonly listCommand: Command = ['docker', 'ps'];
  private readonly lab: Lab;

  constructor(lab: Lab) {
    this.lab = lab;
  }

  async start(): Promise<string> {
    for (const host of this.lab.hosts) await this.lab.engine(host).createNetwork({ Name: NETWORK });
    return `Docker ${(await this.lab.engine(MANAGER).version()).Version}`;
  }

  async isReady(): Promise<boolean> {
    return true;
  }

  async prepare(workload: Workload): Promise<() => Promise<unknown>> {
    const { name, project, isConnected } = workload;
    const engines = this.lab.hosts.map((host) => this.lab.engine(host));
    const engineOf = (replica: number): Docker | undefined => engines[(project ?? replica) % engines.length];
    if (project !== undefined) await engineOf(0)?.createNetwork({ Name: name });
    const NetworkMode = project === undefined ? isConnected && NETWORK : name;
    const HostConfig = { RestartPolicy: { Name: 'always' }, ...(NetworkMode && { NetworkMode }) };
    const request = { Image: BOX_1, Cmd: PROGRAM, Labels: labelsOf(workload), HostConfig };
    const run = async (_: unknown, index: number): Promise<unknown> =>
      (await engineOf(index)?.createContainer(request))?.start();
    return () => Promise.all(Array.from({ length: workload.replicas }, run));
  }

  async deployCommand(workload: Workload): Promise<Command> {
    return ['docker', 'run', '--detach', '--label', `${LABEL}=${releaseOf(workload)}`, BOX_1, ...PROGRAM];
  }

  async isSettled(): Promise<boolean> {
    return true;
  }

  async remove(workload: Workload): Promise<void> {
    const filters = { label: [`${LABEL}=${releaseOf(workload)}`] };
    const clear = async (host: string): Promise<void> => {
      const engine = this.lab.engine(host);
      const found = await engine.listContainers({ all: true, filters });
      await Promise.all(found.map(({ Id }) => engine.getContainer(Id).remove({ force: true })));
    };
    await Promise.all(this.lab.hosts.map(clear));
  }
}
