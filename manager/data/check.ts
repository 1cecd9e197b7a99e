import { isPerNode, isTiedToOneNode } from '../state/queries.ts';
import type { Service } from '../state/records.ts';
import type { State } from '../state/state.ts';
import type { Turn } from '../turn.ts';
import { type Group, groupsOf, type Split, seatsOf } from './groups.ts';
import { describe, mountsOf, nodesWith } from './mounts.ts';
import { pinsHolding } from './pinning.ts';
import { isNodeLocal } from './sharing.ts';
import { choiceWarnings, goneWarnings, rivalWarnings, swapWarnings } from './surprises.ts';
import { inWords, whatIsShared } from './words.ts';
import { solelyWritten } from './writers.ts';

function splitWarning({ sharing: { what, services, kind }, because }: Split): string {
  const effect =
    kind === 'data' ? 'each node has its own, with other contents' : 'it works only between those on one node';
  return `${inWords(services.map(({ name }) => name))} share ${what}, and can't be kept on one node: ${because}; ${effect}`;
}

function groupWarnings(state: State, group: Group): string[] {
  const { members, isBySlot } = group;
  const several = members.filter(({ replicas }) => replicas > 1);
  if (!isBySlot) {
    const all = several.map(({ name, replicas }) => `all ${replicas} replicas of ${name}`);
    return [`${whatIsShared(group)}, so ${inWords(all)} go on one node`];
  }
  if (several.length > 0) {
    const sharings = group.sharings.filter(({ kind }) => kind !== 'container');
    const apart = 'the replicas of one number go together, and each node has its own';
    return sharings.length > 0 ? [`${whatIsShared({ ...group, sharings })}; ${apart}`] : [];
  }
  const pins = seatsOf(state, group, '1').flatMap(({ service, base }) => pinsHolding(state, service.spec, base));
  if (new Set(pins.map(({ nodeId }) => nodeId)).size < 2) return [];
  const where = inWords(pins.map((pin) => `${pin.service} has ${describe(pin)} on ${pin.nodeName}`));
  return [`${whatIsShared(group)}, and are apart, since ${where}; "berth volume move" brings them together`];
}

function networkWarnings(state: State, service: Service): string[] {
  const { name, spec, updateConfig } = service;
  const externals = mountsOf(spec).filter(({ isExternal }) => isExternal);
  const nodeIds = [undefined, ...externals.map((volume) => nodesWith(state, volume)[0]?.id)];
  const volumes = nodeIds.flatMap((nodeId) => solelyWritten(state, service, nodeId));
  if (volumes.length === 0) return [];
  const how = volumes.some(({ kind }) => kind === 'volume') ? 'over the network' : 'as shared storage (sticky: false)';
  const writes = `${name} writes to ${inWords(volumes.map(describe))} ${how}`;
  const startsFirst = updateConfig?.order === 'start-first';
  const rule = spec.placement.onDisconnect;
  return [
    ...(startsFirst ? [`${writes}, and order: start-first gives it two writers during an update`] : []),
    ...(rule === 'replace'
      ? [`${writes}, and on_disconnect: replace gives it two writers if its node is only cut off`]
      : []),
    ...(rule === undefined
      ? [
          `${writes}, so to keep to one writer it defaults to ${startsFirst ? '' : 'stop-first and '}on_disconnect: wait`,
        ]
      : []),
  ];
}

/** Under Compose they would all see the same files. One that allows one replica to a node knows that they don't. */
function replicaWarnings({ name, spec, replicas }: Service, state: State): string[] {
  const { placement } = spec;
  const isMeant = placement.maxReplicasPerNode === 1 || placement.distinctHosts !== undefined;
  if (replicas < 2 || isMeant || placement.projectNodeId || isTiedToOneNode(placement)) return [];
  const volumes = mountsOf(spec).filter(
    (mounted) =>
      mounted.kind === 'volume' &&
      mounted.writes &&
      !mounted.isLifted &&
      !mounted.name.includes('{{') &&
      isNodeLocal(state, mounted),
  );
  return volumes.length > 0
    ? [
        `the ${replicas} replicas of ${name} spread over the nodes, and each node has its own copy of ${inWords(volumes.map(describe))}`,
      ]
    : [];
}

/** What a stack's author may not expect of where its data goes. */
export function checkData({ state }: Turn, stack: string): string[] {
  const { byService, splits } = groupsOf(state, stack);
  const all = [...state.servicesByStack.of(stack).values()];
  const services = all.filter((each) => !isPerNode(each) && each.replicas > 0);
  const ofPlaces = [
    ...splits.map(splitWarning),
    ...[...new Set(byService.values())].flatMap((group) => groupWarnings(state, group)),
    ...services.flatMap((service) => (byService.has(service.name) ? [] : replicaWarnings(service, state))),
    ...services.flatMap((service) => choiceWarnings(state, service)),
  ];
  return [
    ...new Set([
      ...(state.nodes.size > 1 ? ofPlaces : []),
      ...services.flatMap((each) => networkWarnings(state, each)),
      ...all.flatMap((each) => [...swapWarnings(state, each), ...goneWarnings(state, each)]),
      ...rivalWarnings(state, stack, all),
    ]),
  ];
}
