import { homedir } from 'node:os';
import { Writable } from 'node:stream';
import type { ServiceView, TaskView } from '../../shared/api/schemas.ts';
import { LOCAL, readLogins } from '../client/logins.ts';
import { Context } from '../context.ts';
import { Output } from '../output/output.ts';
import { within } from '../time.ts';

/** The shell is frozen meanwhile. */
const NAMES_TIMEOUT_MS = 1000;

interface Asking {
  get<Row = { name: string }>(path: string): Promise<Row[]>;
  /** What has been typed of the name. */
  typed: string;
  given: ReadonlyMap<string, string>;
}

type Lister = (asking: Asking) => Promise<string[]>;

function namesAt(path: string): Lister {
  return async ({ get }) => (await get(path)).map(({ name }) => name);
}

function all(...listers: Lister[]): Lister {
  return async (asking) => (await Promise.all(listers.map((lister) => lister(asking)))).flat();
}

const services = namesAt('/v1/services');
const stacks: Lister = async ({ get }) => (await get<ServiceView>('/v1/services')).map(({ stack }) => stack);
const logins: Lister = async () => (await readLogins()).clusters.map(({ name }) => name);

/** Only once a service and its dot are typed: a cluster has too many tasks to offer them all. */
const slots: Lister = async (asking) => {
  const service = (await services(asking)).findLast((name) => asking.typed.startsWith(`${name}.`));
  const tasks = service ? await asking.get<TaskView>(`/v1/tasks?of=${encodeURIComponent(service)}`) : [];
  return tasks.map(({ slot }) => `${service}.${slot}`);
};

/** By the placeholder that `--help` shows, so a new command that takes a `<node>` needs nothing here. */
const LISTERS: Record<string, Lister> = {
  service: services,
  stack: stacks,
  'stack|service': all(stacks, services),
  'service|task': all(services, slots),
  'service|stack|task': all(services, stacks, slots),
  'service=replicas': async (asking) => (await services(asking)).map((name) => `${name}=`),
  node: namesAt('/v1/nodes'),
  volume: namesAt('/v1/volumes'),
  'volume|path': namesAt('/v1/volumes'),
  network: namesAt('/v1/networks'),
  secret: (asking) => namesAt(asking.given.has('config') ? '/v1/configs' : '/v1/secrets')(asking),
  'id|name|token': namesAt('/v1/tokens'),
  login: logins,
  cluster: all(logins, async () => [LOCAL]),
};

/** From the cluster that the line would act on. Whatever goes wrong gives no names, and prints nothing. */
export async function liveNames(placeholder: string, typed: string, given: Asking['given']): Promise<string[]> {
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
    return await within(
      NAMES_TIMEOUT_MS,
      LISTERS[placeholder]?.({ get, typed, given }) ?? Promise.resolve([]),
      new Error(),
    );
  } catch {
    return [];
  } finally {
    await context.close();
  }
}
