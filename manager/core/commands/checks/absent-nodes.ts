// The risks of a change while a node can't be asked or has not joined: that node may have the service's data, or a writer.

import { normalTarget } from '../../../../shared/model/storage.ts';
import { isEligible } from '../../scheduler/affinity/groups.ts';
import { dataKey } from '../../state/pins.ts';
import { isPerNode } from '../../state/queries.ts';
import type { Node, Service } from '../../state/records.ts';
import type { State } from '../../state/state.ts';
import {
  latestOriginal,
  listInWords,
  namesOf,
  unjoinedDestinationOf,
  useOriginalHint,
} from '../../storage/messages.ts';
import {
  anonymousPinsOf,
  dataOf,
  describe,
  hasFilesAnywhere,
  type Mounted,
  mountsOf,
  stickyOf,
} from '../../storage/mounts.ts';
import { solelyWritten } from '../../storage/writers.ts';

/** One service across a change. `before` is undefined for a new one. */
interface ServiceChange {
  before: Service | undefined;
  after: Service;
}

function isNewMount({ before }: ServiceChange, mounted: Mounted): boolean {
  return !before || !mountsOf(before.spec).some((each) => dataKey(each) === dataKey(mounted));
}

/**
 * Describes the anonymous volumes that a new service with one replica would get, and that no node has been found to
 * have. `ofImage` is undefined if the image could not be read.
 */
function unseenAnonymous(state: State, { before, after }: ServiceChange, ofImage: string[] | undefined): string[] {
  const { spec } = after;
  if (before || after.replicas > 1) return [];
  const found = anonymousPinsOf(state, spec);
  const mounts = spec.container.mounts ?? [];
  const ofFile = mounts.flatMap((mount) => (mount.type === 'volume' && !mount.source ? mount.target : []));
  const mounted = new Set(mounts.map(({ target }) => normalTarget(target)));
  const targets = [...ofFile, ...(ofImage ?? []).map(normalTarget).filter((target) => !mounted.has(target))];
  const unseen = targets.filter(
    (target) => stickyOf(spec.placement, target) !== false && !found.some((pin) => pin.target === normalTarget(target)),
  );
  // A service that has found data of its own has shown where it ran.
  const mayHaveMore = !ofImage && spec.placement.sticky !== false && state.pins.byService.of(after.name).size === 0;
  return [
    ...unseen.map((target) => `its anonymous volume at ${target}`),
    ...(mayHaveMore ? ["its image's volumes (the manager can't read the image to see if it has any)"] : []),
  ];
}

/** The new volumes and folders of a service that no node is known to have, and that would be created empty. */
function unseenData(state: State, change: ServiceChange): Mounted[] {
  return dataOf(state, change.after.spec).filter((mounted) => {
    const isCreated =
      mounted.kind !== 'host-volume' && !mounted.isExternal && !mounted.isNetworked && !mounted.name.includes('{{');
    const isFound = state.pins.byData.of(dataKey(mounted)).size > 0 || hasFilesAnywhere(state, mounted);
    return isNewMount(change, mounted) && isCreated && !isFound && !(mounted.kind === 'volume' && mounted.isLifted);
  });
}

/** Case: a new volume would be created empty, while the original of a move shows that it went to a host that has not joined. */
function dataOnUnjoinedHost(state: State, change: ServiceChange): string[] {
  const asides = [...state.volumes.tables.setAside.values()];
  if (asides.length === 0 || isPerNode(change.after)) return [];
  return unseenData(state, change).flatMap((mounted) => {
    const hosts = asides
      .filter(({ volume }) => volume === mounted.name)
      .flatMap((aside) => unjoinedDestinationOf(state, aside) ?? []);
    if (hosts.length === 0) return [];
    const original = latestOriginal(state, mounted.name);
    const orBack = original ? `; or ${useOriginalHint(state, original)}` : '';
    return `${change.after.name} would start with ${describe(mounted)} empty, though that was moved to ${listInWords(hosts)}, which is not in the cluster; join that host first${orBack}`;
  });
}

/** Case: a new volume or folder would be created empty, while a node that could not be asked may have it. */
function dataOnUnheardNode(
  state: State,
  change: ServiceChange,
  unheard: Node[],
  ofImage: string[] | undefined,
): string[] {
  const { after } = change;
  const nodes = unheard.filter((node) => node.availability !== 'drain' && isEligible(state, after.spec, node));
  if (nodes.length === 0 || isPerNode(after)) return [];
  const all = [...unseenData(state, change).map(describe), ...unseenAnonymous(state, change, ofImage)];
  if (all.length === 0) return [];
  return [
    `${after.name} would start with ${listInWords(all)} empty, and ${namesOf(nodes)} could not be asked whether the data is there; try again when ${nodes.length > 1 ? 'they answer' : 'it answers'}, or rule a node out with "berth node drain"`,
  ];
}

/**
 * Case: a service would start writing to a share while a node that could not be asked may run the same program on it.
 * An agent can't catch this, since it sees only its own host.
 */
function writerOnUnheardNode(state: State, change: ServiceChange, unheard: Node[]): string[] {
  const nodes = unheard.filter((node) => node.availability !== 'drain');
  if (nodes.length === 0) return [];
  const shares = solelyWritten(state, change.after, undefined).filter((mounted) => isNewMount(change, mounted));
  if (shares.length === 0) return [];
  return [
    `${change.after.name} would write to ${listInWords(shares.map(describe))}, which other hosts reach too, and ${namesOf(nodes)} could not be asked whether the same program runs on it there`,
  ];
}

/** `ofImage` are the paths that a new service's image declares as `VOLUME`, if the image could be read. */
export function absentNodeRisks(
  state: State,
  change: ServiceChange,
  unheard: Node[],
  ofImage: string[] | undefined,
): string[] {
  return [
    ...dataOnUnheardNode(state, change, unheard, ofImage),
    ...dataOnUnjoinedHost(state, change),
    ...writerOnUnheardNode(state, change, unheard),
  ];
}
