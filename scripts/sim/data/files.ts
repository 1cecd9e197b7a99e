import type { Mount } from '../../../shared/model/mount.ts';
import { type ServiceSpec, StackSpec } from '../../../shared/model/spec.ts';
import { DATABASE, DISK, SHARE } from '../fakes/storage.ts';
import type { Project } from './scenario.ts';

// The stacks that the CLI would make of a scenario's Compose files.

export const LIBRARY = `${DISK}/library`;

/** The stack whose data a stack, or a service of it, uses: `atwin` is a copy of `a`'s file. */
export const ownerOf = (name: string): string => name.slice(0, 1);

function mountsOf({ stack, place, data }: Project): Mount[] | undefined {
  const { target } = DATABASE;
  const source = `${ownerOf(stack)}_${data}`;
  const volume: Mount = { type: 'volume', source, target };
  const bind = (folder: string): Mount[] => [{ type: 'bind', source: `${folder}/${source}`, target }];
  return {
    volume: [volume],
    'two-volumes': [volume, { type: 'volume', source: `${source}_wal`, target: '/wal' } as const],
    anonymous: undefined,
    folder: bind('/srv'),
    disk: bind(DISK),
    share: bind(SHARE),
    library: [{ type: 'bind', source: LIBRARY, target: '/media', readOnly: true } as const],
  }[place];
}

function service(name: string, image: string, revision: number, mounts?: Mount[]): ServiceSpec {
  const container = { image, environment: { REVISION: String(revision) }, stopGraceMs: 2000, mounts };
  return { name, mode: 'replicated', replicas: 1, task: { container, placement: {} } };
}

export function databaseOf(project: Project): ServiceSpec {
  const { place, revision, replicas, order, standby } = project;
  return {
    ...service('db', place === 'library' ? 'jellyfin' : DATABASE.image, revision, mountsOf(project)),
    ...(replicas === 'global' ? { mode: 'global', replicas: undefined } : { replicas }),
    updateConfig: order && { order },
    standby: replicas === 1 ? standby : undefined,
  };
}

function stackOf(name: string, folder: string, services: ServiceSpec[], rest: Partial<StackSpec> = {}): StackSpec {
  const source = { host: 'laptop', files: [`${folder}/${name}/compose.yml`], defaultName: name, isNamedByFolder: true };
  return StackSpec.parse(JSON.parse(JSON.stringify({ name, services, keep: [], source, ...rest })));
}

export function stackFor(project: Project, only: string | undefined, pull: boolean | undefined): StackSpec {
  const all = [databaseOf(project), service('web', 'nginx', project.revision)];
  const services = all
    .filter(({ name }) => (only ?? name) === name)
    .map((each) => (each.mode === 'global' ? each : { ...each, together: project.together }));
  return stackOf(project.stack, '/home/user', services, { pull, ...(only && { partial: true }) });
}

export const OTHER_IMAGE = 'mysql';

/** From a folder elsewhere that has the same name. */
export function otherProject(stack: string): StackSpec {
  return stackOf(stack, '/home/user/downloads', [service('db', OTHER_IMAGE, 0)]);
}
