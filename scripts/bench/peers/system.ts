import type { Lab } from '../../lab/lab.ts';
import type { Command } from '../../process.ts';
import { LABEL } from './events.ts';

/** It has a worker too. */
export const MANAGER = 'n1';
export const NETWORK = 'bench';
export const PORT = 80;
/** A web server that ends at SIGTERM, which as the first process it would otherwise ignore. */
export const PROGRAM = ['sh', '-c', 'trap exit TERM; httpd -f -h /www & wait'];

/** One service of busybox web servers, spread over the hosts. */
export interface Workload {
  name: string;
  replicas: number;
  /** A new one changes a label, and so replaces the containers. */
  version: number;
  /** With the system's deliberate delays at zero. */
  isTuned?: boolean;
  /** On a network with names, as a Compose file gives, in place of Docker's default bridge. Berth's always are. */
  isConnected?: boolean;
  /** In place of busybox. */
  image?: string;
  avoidsManager?: boolean;
  /** The number of a Compose project. Each replica is then a service of its own, and all are on one host. */
  project?: number;
}

export function releaseOf({ name, version }: Workload): string {
  return `${name}.${version}`;
}

export function labelsOf(workload: Workload): Record<string, string> {
  return { [LABEL]: releaseOf(workload) };
}

/** What the benchmark asks of an orchestrator, or of the bare engines. */
export interface System {
  /** Resolves with its version once it takes work. */
  start(): Promise<string>;
  isReady(): Promise<boolean>;
  /** Does all that a client can do beforehand, and gives the request that creates or updates the workload. */
  prepare(workload: Workload): Promise<() => Promise<unknown>>;
  /** Creates the workload when it is run on the manager's host, and doesn't wait for it. */
  deployCommand(workload: Workload): Promise<Command>;
  readonly listCommand: Command;
  readonly env?: NodeJS.ProcessEnv;
  /** Whether the system counts the workload as rolled out. */
  isSettled(workload: Workload): Promise<boolean>;
  remove(workload: Workload): Promise<void>;
  /** From now on it takes a silent host for lost about as soon as Berth does. */
  shortenTimeout?(): Promise<void>;
  /** Starts its daemon on a host again, after that has been killed. */
  startOn?(host: string): void;
}

export function workersOf(lab: Lab): string[] {
  return lab.hosts.filter((host) => host !== MANAGER);
}
