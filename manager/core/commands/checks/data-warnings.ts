// Warnings about where a stack's data goes. They refuse nothing; data-risks.ts has the checks that do.

import { plural } from '../../../../shared/util/quantity.ts';
import { type Group, groupsOf, isEligible, memberSlotsOf, type Split } from '../../scheduler/affinity/groups.ts';
import { whatIsShared } from '../../scheduler/affinity/messages.ts';
import { dataKey } from '../../state/pins.ts';
import { isPerNode, isTiedToOneNode } from '../../state/queries.ts';
import type { Service } from '../../state/records.ts';
import type { State } from '../../state/state.ts';
import type { Transaction } from '../../state/transaction.ts';
import { failoverHint, howToChoose, listInWords, namesOf, restoreHint, unpinCommand } from '../../storage/messages.ts';
import {
  composeHomeOf,
  dataOf,
  describe,
  holdsData,
  isLocalOn,
  isPerSlot,
  isSetAside,
  isSharedOn,
  mountsOf,
  nodesWith,
  presenceOn,
} from '../../storage/mounts.ts';
import { pinsHolding } from '../../storage/pinning.ts';
import { isNodeLocal } from '../../storage/sharing.ts';
import { solelyWritten } from '../../storage/writers.ts';

/** Services share something on a node, but can't be placed together. */
function splitWarning({ sharing: { what, services, kind }, because }: Split): string {
  const effect =
    kind === 'data' ? 'each node has its own, with other contents' : 'it works only between those on one node';
  return `${listInWords(services.map(({ name }) => name))} share ${what}, and can't be kept on one node: ${because}; ${effect}`;
}

/** Sharing holds a group's replicas on one node, gives each node its own copy, or is defeated by existing pins. */
function groupWarnings(state: State, group: Group): string[] {
  const { members, isBySlot } = group;
  const several = members.filter(({ replicas }) => replicas > 1);
  if (!isBySlot) {
    const all = several.map(({ name, replicas }) => `all ${replicas} replicas of ${name}`);
    return [`${whatIsShared(group)}, so ${listInWords(all)} go on one node`];
  }
  if (several.length > 0) {
    const sharings = group.sharings.filter(({ kind }) => kind !== 'container');
    const apart = 'the replicas of one number go together, and each node has its own';
    return sharings.length > 0 ? [`${whatIsShared({ ...group, sharings })}; ${apart}`] : [];
  }
  const pins = memberSlotsOf(state, group, '1').flatMap(({ service, base }) => pinsHolding(state, service.spec, base));
  if (new Set(pins.map(({ nodeId }) => nodeId)).size < 2) return [];
  const where = listInWords(pins.map((pin) => `${pin.service} has ${describe(pin)} on ${pin.nodeName}`));
  return [`${whatIsShared(group)}, and are apart, since ${where}; "berth volume move" brings them together`];
}

/** A service writes to network storage, where a replacement task could become a second writer. */
function sharedStorageWarnings(state: State, service: Service): string[] {
  const { name, spec } = service;
  const [rule, written] = [spec.placement.onDisconnect, solelyWritten(state, service, undefined)];
  if (written.length === 0) return [];
  const writes = `${name} writes to ${listInWords(written.map(describe))}, which other nodes reach too`;
  if (rule === 'replace')
    return [`${writes}, and on_disconnect: replace gives it two writers if its node is only cut off`];
  return rule === undefined
    ? [`${writes}, so to keep to one writer it defaults to stop-first and on_disconnect: wait`]
    : [];
}

/** Several nodes have a volume or folder of the same name, and only the user knows which one has the data. */
function ambiguousDataWarnings(state: State, { name, spec, replicas }: Service): string[] {
  return dataOf(state, spec, '1').flatMap((mounted) => {
    if (!mounted.writes || mounted.isLifted || isSharedOn(state, undefined, mounted)) return [];
    const what = describe(mounted);
    const filled = nodesWith(state, mounted).filter(
      (node) =>
        isLocalOn(state, node.id, { ...mounted, isSole: false }) &&
        holdsData(state, node, mounted) &&
        !isSetAside(state, node, mounted),
    );
    const unclaimed = filled.filter(({ id }) => !state.pins.anyAt(id, mounted));
    if (unclaimed.length === 0 || (mounted.kind === 'path' && spec.placement.projectNodeId)) return [];
    const pin = state.pins.get(name, '1', mounted);
    if (pin) {
      const pinnedNode = state.nodes.get(pin.nodeId);
      if (!pinnedNode || presenceOn(state, pinnedNode, mounted) !== 'there' || filled.includes(pinnedNode)) return [];
      const wayOut = `${unpinCommand(pin, pinnedNode.name)} lets it go`;
      return [
        `${name} stays with ${what} on ${pinnedNode.name}, which is empty, while that on ${namesOf(unclaimed)} is not; ${wayOut}`,
      ];
    }
    if (mounted.kind === 'volume' && state.pins.byData.of(dataKey(mounted)).size > 0) return [];
    const eligible = filled.filter((node) => isEligible(state, spec, node));
    if (eligible.length <= (isPerSlot(spec, mounted) ? 1 : replicas)) return [];
    const where = `${plural(eligible.length, 'node')} (${namesOf(eligible)})`;
    return [`${name}: ${what} is on ${where}, and Berth can't tell which has the data; ${howToChoose(mounted)}`];
  });
}

/** The data that a slot is pinned to has disappeared from its node. */
function missingDataWarnings(state: State, { name, spec, replicas }: Service): string[] {
  if (dataOf(state, spec).length === 0) return [];
  const pins = Array.from({ length: replicas }, (_, at) => pinsHolding(state, spec, String(at + 1))).flat();
  return pins.flatMap((pin) => {
    const node = state.nodes.get(pin.nodeId);
    if (!node || pin.unprovenBy !== undefined || presenceOn(state, node, pin) !== 'missing') return [];
    const ways = [
      failoverHint(state, name) ?? restoreHint(state, name) ?? [],
      `${unpinCommand(pin, node.name)} lets it start without`,
    ];
    return [
      `${name} has its data in ${describe(pin)} on ${node.name}, which is no longer there; it waits for that, and ${ways.flat().join('; ')}`,
    ];
  });
}

/**
 * Spread replicas each get their own copy of a local volume, where under Compose they shared one. A service that limits
 * itself to one replica a node is taken to know that.
 */
function replicaWarnings({ name, spec, replicas }: Service, state: State): string[] {
  const { placement } = spec;
  const isIntended = placement.maxReplicasPerNode === 1 || placement.distinctHosts !== undefined;
  if (replicas < 2 || isIntended || placement.projectNodeId || isTiedToOneNode(placement)) return [];
  const volumes = mountsOf(spec).filter(
    (mounted) =>
      mounted.kind === 'volume' &&
      mounted.writes &&
      !mounted.isLifted &&
      !composeHomeOf(state, mounted) &&
      !mounted.name.includes('{{') &&
      isNodeLocal(state, mounted),
  );
  return volumes.length > 0
    ? [
        `the ${replicas} replicas of ${name} spread over the nodes, and each node has its own copy of ${listInWords(volumes.map(describe))}`,
      ]
    : [];
}

/** Gives the warnings for a stack as a change has left it. */
export function dataWarnings({ state }: Transaction, stack: string): string[] {
  const { byService, splits } = groupsOf(state, stack);
  const all = [...state.servicesByStack.of(stack).values()];
  const services = all.filter((each) => !isPerNode(each) && each.replicas > 0);
  const aboutPlacement = [
    ...splits.map(splitWarning),
    ...[...new Set(byService.values())].flatMap((group) => groupWarnings(state, group)),
    ...services.flatMap((service) => (byService.has(service.name) ? [] : replicaWarnings(service, state))),
    ...services.flatMap((service) => ambiguousDataWarnings(state, service)),
  ];
  return [
    ...new Set([
      ...(state.nodes.size > 1 ? aboutPlacement : []),
      ...services.flatMap((each) => sharedStorageWarnings(state, each)),
      ...all.flatMap((each) => missingDataWarnings(state, each)),
    ]),
  ];
}
