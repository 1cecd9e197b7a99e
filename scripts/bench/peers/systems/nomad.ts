import type { ChildProcess } from 'node:child_process';
import { writeFile } from 'node:fs/promises';
import { started } from '../../../daemon.ts';
import { BOX_1, type Lab } from '../../../lab/lab.ts';
import { type Command, terminate } from '../../../process.ts';
import { type Api, openApi } from '../api.ts';
import { labelsOf, MANAGER, PROGRAM, type System, type Workload, workersOf } from '../system.ts';

const HTTP_PORT = 4646;
/** Nomad makes one of these for itself, whatever it is told. */
export const NOMAD_CGROUPS = ['nomad', 'nomad.slice'];

/** By default Nomad asks an update server, the clouds' metadata addresses, Consul and Vault. */
const NO_CALLS_OUT = `
disable_update_check = true
consul {
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}`;
const NO_FINGERPRINTS = 'env_aws,env_gce,env_azure,env_digitalocean,consul,vault';

/** A node gets from one to two of these spans between heartbeats, and then the grace. */
const SHORT_TIMEOUT = 'min_heartbeat_ttl = "2s"\n  heartbeat_grace = "3s"';

function configOf(lab: Lab, host: string, serverSettings: string): string {
  const server = `server {\n  enabled = true\n  bootstrap_expect = 1\n  ${serverSettings}\n}`;
  return `${NO_CALLS_OUT}
data_dir  = "/srv/nomad${serverSettings && '-tuned'}"
bind_addr = "${lab.address(host)}"
client {
  enabled = true
  servers = ["${lab.address(MANAGER)}"]
  options = { "fingerprint.denylist" = "${NO_FINGERPRINTS}" }
}
${host === MANAGER ? server : ''}
`;
}

function jobOf(workload: Workload): object {
  const [command, ...args] = PROGRAM;
  const task = {
    Name: 'web',
    Driver: 'docker',
    Config: { image: BOX_1, command, args, labels: [labelsOf(workload)] },
    // Its default reservation would not let ten fit on a small host.
    Resources: { CPU: 20, MemoryMB: 32 },
  };
  const group = {
    Name: 'web',
    Count: workload.replicas,
    // Its default packs one host first.
    Spreads: [{ Attribute: '${node.unique.name}', Weight: 100 }],
    Tasks: [task],
    ...(workload.isTuned && { RestartPolicy: { Delay: 0 }, Update: { MinHealthyTime: 0 } }),
  };
  return { Job: { ID: workload.name, TaskGroups: [group] } };
}

export class Nomad implements System {
  readonly listCommand: Command;
  readonly env: NodeJS.ProcessEnv;
  private readonly lab: Lab;
  private readonly program: string;
  private agents: ChildProcess[] = [];
  private api!: Api;

  constructor(lab: Lab, program: string) {
    this.lab = lab;
    this.program = program;
    this.listCommand = [program, 'job', 'status'];
    this.env = { NOMAD_ADDR: `http://${lab.address(MANAGER)}:${HTTP_PORT}`, CHECKPOINT_DISABLE: '1' };
  }

  async start(): Promise<string> {
    this.api = await openApi(this.lab, MANAGER, HTTP_PORT);
    await this.startAgents('');
    const version = await this.lab.output(MANAGER, [this.program, 'version'], { env: this.env });
    return `Nomad ${/[\d.]+/.exec(version)?.[0]}`;
  }

  async isReady(): Promise<boolean> {
    return (await this.readyNodes()) === this.lab.hosts.length;
  }

  async prepare(workload: Workload): Promise<() => Promise<unknown>> {
    return () => this.api('POST', '/v1/jobs', jobOf(workload));
  }

  async deployCommand(workload: Workload): Promise<Command> {
    const file = this.lab.path(MANAGER, `${workload.name}.json`);
    await writeFile(file, JSON.stringify(jobOf(workload)));
    return [this.program, 'job', 'run', '-detach', '-json', file];
  }

  /** With the defaults, a deployment goes on for 10 s after its last task runs. Nothing here needs to wait for that. */
  async isSettled({ name, replicas, isTuned }: Workload): Promise<boolean> {
    const deployment = await this.api<{ Status: string } | null>('GET', `/v1/job/${name}/deployment`);
    const allocations = await this.api<{ ClientStatus: string }[]>('GET', `/v1/job/${name}/allocations`);
    const running = allocations.filter(({ ClientStatus }) => ClientStatus === 'running');
    return running.length === replicas && (!isTuned || deployment?.Status === 'successful');
  }

  async remove({ name }: Workload): Promise<void> {
    await this.api('DELETE', `/v1/job/${name}?purge=true`);
  }

  /** As a new cluster: a server that restarts gives its nodes five minutes. */
  async shortenTimeout(): Promise<void> {
    await Promise.all(this.agents.map((agent) => terminate(agent, 'SIGKILL')));
    await this.startAgents(SHORT_TIMEOUT);
  }

  private async readyNodes(): Promise<number> {
    type Node = { Status: string; Drivers: { docker?: { Healthy: boolean } } };
    // It refuses until it has elected itself.
    const nodes = await this.api<Node[]>('GET', '/v1/nodes').catch(() => []);
    return nodes.filter(({ Status, Drivers }) => Status === 'ready' && Drivers.docker?.Healthy).length;
  }

  private async startAgents(serverSettings: string): Promise<void> {
    const { lab } = this;
    const start = async (host: string): Promise<ChildProcess> => {
      const config = lab.path(host, 'nomad.hcl');
      await writeFile(config, configOf(lab, host, serverSettings));
      return lab.daemon(host, 'nomad', [this.program, 'agent', '-config', config], this.env);
    };
    const server = await start(MANAGER);
    // A client that comes too early backs off for up to half a minute.
    await started(server, lab.path(MANAGER, 'nomad.log'), async () => (await this.readyNodes()) > 0);
    this.agents = [server, ...(await Promise.all(workersOf(lab).map(start)))];
  }
}
