// Completes the names of services, nodes, volumes and so on, by asking the cluster.
import { homedir } from 'node:os';
import { Writable } from 'node:stream';
import type { ServiceView, TaskView } from '../../shared/api/schemas.ts';
import { systemClock } from '../../shared/util/clock.ts';
import { withDeadline } from '../../shared/util/wait.ts';
import { LOCAL, readLogins } from '../client/logins.ts';
import { Context } from '../context.ts';
import { Output } from '../output/output.ts';

/** This is short because the user's shell is frozen while it waits. */
const NAMES_TIMEOUT_MS = 1000;

interface ListRequest {
  get<Row = { name: string }>(path: string): Promise<Row[]>;
  /** The part of the name that has been typed. */
  typed: string;
  /** The flags that are already on the line. */
  given: ReadonlyMap<string, string>;
}

type Lister = (request: ListRequest) => Promise<string[]>;

function namesAt(path: string): Lister {
  return async ({ get }) => (await get(path)).map(({ name }) => name);
}

function all(...listers: Lister[]): Lister {
  return async (request) => (await Promise.all(listers.map((lister) => lister(request)))).flat();
}

const services = namesAt('/v1/services');
const stacks: Lister = async ({ get }) => (await get<ServiceView>('/v1/services')).map(({ stack }) => stack);
const logins: Lister = async () => (await readLogins()).clusters.map(({ name }) => name);

/** Offers `SERVICE.SLOT` only once the service and the dot are typed, because a cluster has too many tasks to list. */
const slots: Lister = async (request) => {
  const service = (await services(request)).findLast((name) => request.typed.startsWith(`${name}.`));
  const tasks = service ? await request.get<TaskView>(`/v1/tasks?of=${encodeURIComponent(service)}`) : [];
  return tasks.map(({ slot }) => `${service}.${slot}`);
};

/** Keyed by the placeholder that `--help` shows, so a new command that takes a `<node>` needs no change here. */
const LISTERS: Record<string, Lister> = {
  service: services,
  stack: stacks,
  'stack|service': all(stacks, services),
  'service|task': all(services, slots),
  'service|stack|task': all(services, stacks, slots),
  'service=replicas': async (request) => (await services(request)).map((name) => `${name}=`),
  node: namesAt('/v1/nodes'),
  volume: namesAt('/v1/volumes'),
  'volume|path': namesAt('/v1/volumes'),
  network: namesAt('/v1/networks'),
  secret: (request) => namesAt(request.given.has('config') ? '/v1/configs' : '/v1/secrets')(request),
  'id|name|token': namesAt('/v1/tokens'),
  login: logins,
  cluster: all(logins, async () => [LOCAL]),
};

/** The names for a placeholder, from the cluster that the line would act on. Any failure silently gives no names. */
export async function liveNames(placeholder: string, typed: string, given: ListRequest['given']): Promise<string[]> {
  const nowhere = new Writable({ write: (_chunk, _encoding, done) => done() });
  const context = new Context(new Output({ stdout: nowhere, stderr: nowhere }));
  const dataDir = given.get('dataDir')?.replace(/^~(?=\/|$)/, homedir) ?? process.env.BERTH_DATA_DIR;
  context.configure({ dataDir, cluster: given.get('cluster') });
  const answers = new Map<string, Promise<unknown[]>>();
  const get = <Row>(path: string): Promise<Row[]> => {
    if (!answers.has(path)) answers.set(path, context.cluster.call<Row[]>('GET', path));
    return answers.get(path) as Promise<Row[]>;
  };
  try {
    return await withDeadline(
      systemClock,
      NAMES_TIMEOUT_MS,
      () => LISTERS[placeholder]?.({ get, typed, given }) ?? Promise.resolve([]),
      new Error(),
    );
  } catch {
    return [];
  } finally {
    await context.close();
  }
}
