import { nearest } from '../../../../shared/util/suggest.ts';
import { listed } from '../explanations.ts';
import { entryOf, factCheck } from '../facts.ts';
import { type Check, EFFORT, type Filter } from '../filter.ts';

function checkOf(source: string, writes: boolean): Check {
  const offered = factCheck({
    kind: 'eligibility',
    paths: ['hostVolumes'],
    read: (node) => node.fingerprint.hostVolumes,
    passes(volumes) {
      const volume = entryOf(volumes, source);
      return volume !== undefined && !(writes && volume.readOnly);
    },
    explain(volumes = {}, { name }) {
      if (entryOf(volumes, source)) {
        const fix = { text: `mount ${source} read-only, or offer it writable on ${name}`, effort: EFFORT.file };
        return { message: `needs to write to the host volume ${source}, which is read-only`, fix };
      }
      const meant = nearest(source, Object.keys(volumes));
      const fix = meant
        ? { text: `${name} offers ${meant}, not ${source}: write host_volume: ${meant}`, effort: EFFORT.typo }
        : { text: `add ${source} to host_volumes in the agent's config on ${name}`, effort: EFFORT.host };
      return { message: `needs the host volume ${source}, has ${listed(Object.keys(volumes))}`, fix };
    },
  });
  return {
    ...offered,
    grant: ({ node }) => ({ hostVolumes: { [source]: entryOf(node.fingerprint.hostVolumes, source)?.path ?? '' } }),
  };
}

/** Refuses a node whose agent doesn't offer a host volume that the task mounts, and grants the volume's path. */
export const hostVolumes: Filter = {
  name: 'host-volumes',
  summary: (nodes) => `missing host volume on ${nodes}`,
  checks: ({ container: { mounts = [] } }) =>
    mounts.flatMap((mount) => (mount.type === 'host-volume' ? [checkOf(mount.source, !mount.readOnly)] : [])),
};
