import type Docker from 'dockerode';
import { BOX_1, type Lab } from '../../lab/lab.ts';
import { type Command, waitFor } from '../../process.ts';
import { Events, LABEL } from './events.ts';
import { type SystemName, TITLES } from './results.ts';
import { MANAGER, releaseOf, type System, type Workload } from './system.ts';

const SETTLE_MS = 120_000;

export interface Running {
  host: string;
  info: Docker.ContainerInspectInfo;
}

/** One system on a lab of its own. */
export class Site {
  readonly name: SystemName;
  readonly lab: Lab;
  readonly system: System;
  readonly events = new Events();
  private readonly deployed = new Map<string, Workload>();
  private workloadCount = 0;

  constructor(name: SystemName, lab: Lab, system: System) {
    this.name = name;
    this.lab = lab;
    this.system = system;
  }

  /** Gives the system's version. Each host has run a container by then, so that no first-time cost is measured. */
  async open(): Promise<string> {
    const { lab } = this;
    await Promise.all(lab.hosts.map((host) => lab.docker(host, 'pull', BOX_1)));
    await this.events.follow(lab);
    const version = await this.system.start();
    await this.ready();
    await this.deploy(this.workload(lab.hosts.length));
    await this.clear();
    return version;
  }

  async ready(): Promise<void> {
    await waitFor(`the nodes of ${TITLES[this.name]}`, () => this.system.isReady(), SETTLE_MS);
  }

  /** Under a name that was never used. `clear` removes it. */
  workload(replicas: number, options: Omit<Workload, 'name' | 'replicas' | 'version'> = {}): Workload {
    const workload = { name: `w${++this.workloadCount}`, replicas, version: 1, ...options };
    this.deployed.set(workload.name, workload);
    return workload;
  }

  /** Gives the seconds from sending the request until the last container has started. */
  async submit(workload: Workload): Promise<number> {
    const send = await this.system.prepare(workload);
    // This opens the connection, if it has been idle for too long.
    await this.ready();
    return this.time(workload, send);
  }

  async time(workload: Workload, send: () => Promise<unknown>): Promise<number> {
    const sinceMs = Date.now();
    await send();
    return this.events.secondsToStarts(releaseOf(workload), workload.replicas, sinceMs);
  }

  /** Like `submit`, but it returns only once the system has done with it. */
  async deploy(workload: Workload): Promise<number> {
    const seconds = await this.submit(workload);
    await this.settle(workload);
    return seconds;
  }

  async settle(workload: Workload): Promise<void> {
    await waitFor(`${TITLES[this.name]} to settle`, () => this.system.isSettled(workload), SETTLE_MS);
  }

  run(command: Command): Promise<string> {
    return this.lab.output(MANAGER, command, { env: this.system.env });
  }

  async running(workload: Workload): Promise<Running[]> {
    const filters = { label: [`${LABEL}=${releaseOf(workload)}`] };
    const found: Running[] = [];
    for (const host of this.lab.hosts) {
      const engine = this.lab.engine(host);
      for (const { Id } of await engine.listContainers({ filters }))
        found.push({ host, info: await engine.getContainer(Id).inspect() });
    }
    return found;
  }

  /** Removes every workload, and waits until no container runs or is being removed. */
  async clear(): Promise<void> {
    const workloads = [...this.deployed.values()];
    this.deployed.clear();
    for (const workload of workloads) await this.system.remove(workload);
    const isEmpty = async (host: string): Promise<boolean> =>
      (await this.lab.engine(host).listContainers({ all: true })).length === 0;
    for (const host of this.lab.hosts)
      await waitFor(`${TITLES[this.name]} to clear ${host}`, () => isEmpty(host), SETTLE_MS);
  }
}

/** On the network that spans the hosts. */
export function addressOf({ info }: Running): string {
  const address = Object.values(info.NetworkSettings.Networks)[0]?.IPAddress;
  if (!address) throw new Error(`${info.Name} has no address`);
  return address;
}
