// Completes the names of services, nodes, volumes and so on, by asking the cluster.
import { homedir } from 'node:os';
import { Writable } from 'node:stream';
import type { ServiceView } from '../../shared/api/schemas.ts';
import type { ManagerApi } from '../../shared/client/api.ts';
import { systemClock } from '../../shared/util/clock.ts';
import { withDeadline } from '../../shared/util/wait.ts';
import { LOCAL, readLogins } from '../client/logins.ts';
import { Context } from '../context.ts';
import { Output } from '../output/output.ts';

/** This is short because the user's shell is frozen while it waits. */
const NAMES_TIMEOUT_MS = 1000;

interface ListRequest {
  api: ManagerApi;
  /** Fetched only once, though several listers may need it. */
  listServices(): Promise<ServiceView[]>;
  /** The part of the name that has been typed. */
  typed: string;
  /** The flags that are already on the line. */
  given: ReadonlyMap<string, string>;
}

type Lister = (request: ListRequest) => Promise<string[]>;

function namesOf(collection: 'nodes' | 'volumes' | 'networks' | 'secrets' | 'configs' | 'tokens'): Lister {
  return async ({ api }) => (await api.call(`GET /v1/${collection}`)).map(({ name }) => name);
}

function all(...listers: Lister[]): Lister {
  return async (request) => (await Promise.all(listers.map((lister) => lister(request)))).flat();
}

const services: Lister = async ({ listServices }) => (await listServices()).map(({ name }) => name);
const stacks: Lister = async ({ listServices }) => (await listServices()).map(({ stack }) => stack);
const logins: Lister = async () => (await readLogins()).clusters.map(({ name }) => name);

/** Offers `SERVICE.SLOT` only once the service and the dot are typed, because a cluster has too many tasks to list. */
const slots: Lister = async (request) => {
  const service = (await services(request)).findLast((name) => request.typed.startsWith(`${name}.`));
  const tasks = service ? await request.api.call('GET /v1/tasks', { query: { of: service } }) : [];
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
  node: namesOf('nodes'),
  volume: namesOf('volumes'),
  'volume|path': namesOf('volumes'),
  network: namesOf('networks'),
  address: async ({ api }) => (await api.call('GET /v1/addresses')).map(({ address }) => address),
  secret: (request) => namesOf(request.given.has('config') ? 'configs' : 'secrets')(request),
  'id|name|token': namesOf('tokens'),
  channel: async ({ api }) => (await api.call('GET /v1/notifications')).map(({ name }) => name),
  login: logins,
  cluster: all(logins, async () => [LOCAL]),
};

/** The names for a placeholder, from the cluster that the line would act on. Any failure silently gives no names. */
export async function liveNames(placeholder: string, typed: string, given: ListRequest['given']): Promise<string[]> {
  const nowhere = new Writable({ write: (_chunk, _encoding, done) => done() });
  const context = new Context(new Output({ stdout: nowhere, stderr: nowhere }));
  const dataDir = given.get('dataDir')?.replace(/^~(?=\/|$)/, homedir) ?? process.env.BERTH_DATA_DIR;
  context.configure({ dataDir, cluster: given.get('cluster') });
  const { api } = context;
  let fetched: Promise<ServiceView[]> | undefined;
  const listServices = (): Promise<ServiceView[]> => {
    fetched ??= api.call('GET /v1/services');
    return fetched;
  };
  try {
    return await withDeadline(
      systemClock,
      NAMES_TIMEOUT_MS,
      () => LISTERS[placeholder]?.({ api, listServices, typed, given }) ?? Promise.resolve([]),
      new Error(),
    );
  } catch {
    return [];
  } finally {
    await context.close();
  }
}
