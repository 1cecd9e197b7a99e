import { shortVolumeName } from '../../../../shared/model/storage.ts';
import { isAtLeast, SINCE } from '../../../../shared/protocol/gates.ts';
import { mayStage } from '../../state/queries.ts';
import type { State } from '../../state/state.ts';
import { failoverHint, listInWords, namesOf, restoreHint, unpinCommand, wayBackTo } from '../../storage/messages.ts';
import {
  dataNameOf,
  describe,
  holdsData,
  isAnonymousData,
  isAnyVolume,
  isSetAside,
  isUnnamed,
  nodesWith,
  storageOn,
} from '../../storage/mounts.ts';
import type { Group } from './groups.ts';
import type { MountAffinity } from './mount-affinity.ts';

// The messages of the data and group rules, as `berth why` and a pending task's reason show them.

export function whereItIs(state: State, { mounted, nodes }: MountAffinity): string {
  const names = [...nodes].map(([id, name]) => (state.nodes.get(id) ? name : `${name} (removed from the cluster)`));
  if (isAnyVolume(mounted)) return `since the backup, it may have written data on ${listInWords(names)}`;
  const isUnmounted = [...nodes.keys()].every((id) => storageOn(state, id, mounted)?.isUnmounted);
  return `${describe(mounted)} is on ${listInWords(names.sort())}${isUnmounted ? ', where its disk is not mounted' : ''}`;
}

/** What the user can do when a task can't go where its data is. The ways that keep the most data come first. */
export function fixesFor(state: State, affinity: MountAffinity, to = 'NODE'): string {
  const { strength, mounted, nodes, service } = affinity;
  const holders = [...nodes.keys()].map((id) => state.nodes.get(id));
  const isAway = holders.every((node) => node?.status !== 'ready');
  const drained = isAway ? undefined : holders.find((node) => node?.availability === 'drain');
  const failover = (isAway || drained) && failoverHint(state, service);
  // Snapshots and drains take only the data that a slot is pinned to.
  const isPinned = strength === 'pin';
  const areOldCopies = holders.every((node) => node && isSetAside(state, node, mounted));
  const back = (isAway || areOldCopies) && wayBackTo(state, dataNameOf(holders[0], mounted));
  const isAdvised = typeof back === 'string' && back.startsWith('bring ');
  const awaited = isAway && !areOldCopies && !isAdvised ? holders.flatMap((node) => node?.name ?? []) : [];
  const ways = [
    failover,
    back && !failover && awaited.length > 0 && `bring ${listInWords(awaited, 'or')} back, which loses nothing`,
    back,
    isAway && isPinned && !failover && restoreHint(state, service),
    drained &&
      isPinned &&
      mayStage(drained) &&
      `"berth node drain ${drained.name} --with-data" moves all of the node's data`,
    waysWithoutCopy(state, affinity, to),
  ];
  return [...new Set(ways)].filter(Boolean).join('; ');
}

/** The ways that need no standby, snapshot or earlier copy. No suggestion may delete or overwrite data. */
function waysWithoutCopy(state: State, { strength, mounted, nodes }: MountAffinity, to: string): string {
  const [{ kind }, name] = [mounted, shortVolumeName(mounted.name)];
  const there = listInWords(nodes.values(), 'or');
  const isGone = [...nodes.keys()].every((id) => !state.nodes.get(id));
  const isAway = [...nodes.keys()].every((id) => state.nodes.get(id)?.status !== 'ready');
  const [only = 'NODE'] = nodes.size === 1 ? nodes.values() : [];
  const unpin = unpinCommand(mounted, only);
  if (kind === 'path' && strength !== 'pin')
    return `mount or copy it on ${to === 'NODE' ? 'a node that it can run on' : to}; ${unpin} lets it start without those files`;
  if (isAnyVolume(mounted)) return `it goes on once ${there} is back, or starts empty after ${unpin}`;
  if (isUnnamed(mounted)) {
    // A current agent names the volume with its next report.
    const canName = isAtLeast(state.nodesByName.get(only)?.agentVersion ?? '', SINCE.storageFacts);
    const when = canName ? `once ${there} is back` : `with agent ${SINCE.storageFacts} on ${there}`;
    return `${when}, "berth volume move" takes it elsewhere; ${unpin} lets it start empty`;
  }
  const isPinned = [...nodes.keys()].some((id) => state.pins.anyAt(id, mounted));
  const others = nodesWith(state, mounted).filter(
    (node) =>
      !nodes.has(node.id) &&
      holdsData(state, node, mounted) &&
      !state.pins.anyAt(node.id, mounted) &&
      !isSetAside(state, node, mounted),
  );
  const useIt = isAnonymousData(mounted) ? `"berth node rm ${only}"` : unpin;
  const rival =
    isPinned && others.length > 0 && `there is another on ${namesOf(others)}, and ${useIt} lets it use that as it is`;
  const isBack = isGone && state.nodesByName.has(only);
  const comeBack = isBack
    ? `${only} has joined again with no files in it, and it goes on once it has some, or after ${unpin}`
    : `it goes on when ${there} joins again with it`;
  if (isBack && !rival) return comeBack;
  const first = [isGone && comeBack, rival];
  const takeIt = `${isAway ? `once ${there} is back ` : ''}"berth volume move ${name} ${to}" takes it elsewhere, and `;
  if (kind !== 'volume') {
    const isMovable = kind === 'path' && [...nodes.keys()].every((id) => mayStage(state.nodes.get(id)));
    const copy =
      isGone || isMovable
        ? `${isGone ? '' : takeIt}${unpin} lets it start without`
        : `to take it elsewhere, stop the service, copy it to a node that has none, and run ${unpin}`;
    return [...first, copy].filter(Boolean).join('; ');
  }
  const forget = isAway ? `"berth volume rm ${name} --node ${only} --forget" or ` : '';
  const ways = [...first, `${isGone ? '' : takeIt}${forget}x-berth.sticky: false on that mount lets it start empty`];
  return ways.filter(Boolean).join('; ');
}

const sharedCache = new WeakMap<Group, string>();

/** `A and B share X`. It is cached, because every task of a large group asks for it. */
export function whatIsShared(group: Group): string {
  const words =
    sharedCache.get(group) ?? `${namesOf(group.members)} share ${listInWords(group.sharings.map(({ what }) => what))}`;
  sharedCache.set(group, words);
  return words;
}
