import { setUpSnapshots } from '../../../../manager/core/snapshots/schedule.ts';
import { contentsOf, fileNameOf, tagsOfPart } from '../../../../manager/core/snapshots/sets.ts';

export const HOUR = 3_600_000;
export const DAY = 24 * HOUR;

export const SETTINGS = {
  repository: '/r',
  repositoryId: 'r',
  sealedAccess: '',
  schedule: '0 3 * * *',
  timezone: 'UTC',
};

export function withSnapshots(world) {
  return world.do(setUpSnapshots, SETTINGS);
}

/** A volume or folder, and the services that had it at `target`. */
export function part(name, services = ['demo_db'], { target = `/${name}`, slot = '1', ...source } = {}) {
  const mounts = services.map((service) => ({ stack: service.split('_')[0], service, slot, target }));
  return { source: { name, bytes: 100, ...source }, mounts };
}

/** What restic would list for one set. */
export function listed(id, parts, more = {}) {
  const heading = {
    cluster: 'seed',
    id,
    number: 1,
    node: 'n1',
    atMs: 0,
    pausedMs: 0,
    isManual: false,
    images: [],
    ...more,
  };
  return parts.map((each, index) => ({
    id: `${id}/${heading.number}/${index}`,
    hostname: heading.node,
    paths: [`/${fileNameOf(each)}`],
    tags: tagsOfPart(heading, parts.length, each),
  }));
}

export const setsOf = (...lists) => contentsOf(lists.flat()).sets;
