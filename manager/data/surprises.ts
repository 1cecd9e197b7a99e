import type { Mount } from '../../shared/model/mount.ts';
import { plural } from '../../shared/quantity.ts';
import { dataKey } from '../state/pins.ts';
import { isPerNode, isWanted } from '../state/queries.ts';
import type { Node, Service, Spec } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { isEligible } from './groups.ts';
import {
  describe,
  holdsData,
  isLocalOn,
  isPerSlot,
  isSharedOn,
  type Mounted,
  mountedOf,
  mountsOf,
  nodesWith,
  presenceOn,
} from './mounts.ts';
import { pinsHolding } from './pinning.ts';
import { howToChoose, inWords, namesOf, unpinCommand } from './words.ts';

// Warnings that a service may get other data than its author expects, or not have it to itself.

/** Only the user knows which of several volumes or folders of one name has the data. */
export function choiceWarnings(state: State, { name, spec, replicas }: Service): string[] {
  return mountsOf(spec, '1').flatMap((mounted) => {
    if (!mounted.writes || mounted.isLifted || mounted.isNetworked) return [];
    const what = describe(mounted);
    const filled = nodesWith(state, mounted).filter(
      (node) => isLocalOn(state, node.id, mounted) && holdsData(state, node, mounted),
    );
    const unclaimed = filled.filter(({ id }) => !state.pins.anyAt(id, mounted));
    if (unclaimed.length === 0 || (mounted.kind === 'path' && spec.placement.projectNodeId)) return [];
    const pin = state.pins.get(name, '1', mounted);
    if (pin) {
      const home = state.nodes.get(pin.nodeId);
      if (!home || presenceOn(state, home, mounted) !== 'there' || filled.includes(home)) return [];
      const wayOut = `${unpinCommand(pin, home.name)} lets it go`;
      return [
        `${name} stays with ${what} on ${home.name}, which is empty, while that on ${namesOf(unclaimed)} is not; ${wayOut}`,
      ];
    }
    if (mounted.kind === 'volume' && state.pins.byData.of(dataKey(mounted)).size > 0) return [];
    const eligible = filled.filter((node) => isEligible(state, spec, node));
    if (eligible.length === 0 && mounted.kind === 'path')
      return [`${name} can't run on ${namesOf(filled)}, where ${what} has files in it, and starts on an empty one`];
    if (eligible.length <= (isPerSlot(spec, mounted) ? 1 : replicas)) return [];
    const where = `${plural(eligible.length, 'node')} (${namesOf(eligible)})`;
    return [`${name}: ${what} is on ${where}, and Berth can't tell which has the data; ${howToChoose(mounted)}`];
  });
}

export function goneWarnings(state: State, { name, spec, replicas }: Service): string[] {
  if (mountsOf(spec).length === 0) return [];
  const pins = Array.from({ length: replicas }, (_, at) => pinsHolding(state, spec, String(at + 1))).flat();
  return pins.flatMap((pin) => {
    const node = state.nodes.get(pin.nodeId);
    if (!node || pin.unprovenBy !== undefined || presenceOn(state, node, pin) !== 'missing') return [];
    const giveUp = `${unpinCommand(pin, node.name)} lets it start without`;
    return [
      `${name} has its data in ${describe(pin)} on ${node.name}, which is no longer there; it waits for that, and ${giveUp}`,
    ];
  });
}

/** What a mount keeps, in words, which are the same for the same data. */
function keptIn(spec: Pick<Spec, 'placement'>, mount: Mount): string | undefined {
  if (mount.readOnly) return undefined;
  if (mount.type === 'volume' && !mount.source) return 'an anonymous volume';
  return mountedOf(spec, mount).map(describe)[0];
}

/** A renamed volume is a new and empty one, which the list of changes doesn't show. */
export function swapWarnings(state: State, { name, spec, update }: Service): string[] {
  const now = new Map(spec.container.mounts?.map((mount) => [mount.target, mount]));
  if (now.size === 0) return [];
  const tasks = state.tasksOf(name).filter((task) => isWanted(task) && task.spec !== spec && task.nodeId !== undefined);
  const from = update?.state === 'running' ? update.from?.task : undefined;
  const earlier = [...new Set(tasks.map((task) => task.spec)), ...(from ? [from] : [])];
  const ofImage = [...new Set(tasks.flatMap(({ status }) => status.anonymous ?? []))].map(
    (target): Mount => ({ type: 'volume', target }),
  );
  const swaps = earlier.flatMap((old) =>
    [...(old.container.mounts ?? []), ...ofImage].flatMap((mount) => {
      const next = now.get(mount.target);
      const [before, after] = [keptIn(old, mount), next && keptIn(spec, next)];
      // A project's folder that has moved is warned of with the rest of what is known about it.
      const isProjects =
        spec.placement.projectNodeId && old.placement.projectNodeId && mount.type === 'bind' && next?.type === 'bind';
      if (!before || !after || before === after || isProjects) return [];
      return [`${name} gets ${after} at ${mount.target} in place of ${before}, whose data is kept but not copied`];
    }),
  );
  return earlier.length > 0 ? swaps : swapsSinceRemoval(state, name, spec);
}

/** After `rm`, only the pins tell what a service had. */
function swapsSinceRemoval(state: State, name: string, spec: Spec): string[] {
  const mounts = mountsOf(spec, '1');
  const fresh = mounts.filter(
    (each) =>
      each.writes &&
      !each.isLifted &&
      !each.isNetworked &&
      !state.pins.get(name, '1', each) &&
      nodesWith(state, each).length === 0,
  );
  if (fresh.length === 0 || spec.placement.projectNodeId) return [];
  const left = [...state.pins.tables.pin.values()].filter(
    (pin) => pin.service === name && pin.slot === '1' && !mounts.some((each) => dataKey(each) === dataKey(pin)),
  );
  if (left.length === 0) return [];
  const had = inWords(left.map((pin) => `${describe(pin)} on ${pin.nodeName}`));
  return [
    `${name} starts with ${inWords(fresh.map(describe))} empty; it had ${had}, whose data is kept but not copied`,
  ];
}

/** Within a stack, sharing is meant. Between two, it may be one file deployed under two names. */
export function rivalWarnings(state: State, stack: string, own: Service[]): string[] {
  const written = (service: Service): Mounted[] =>
    isPerNode(service) || service.replicas > 0 ? mountsOf(service.spec, '1').filter(({ writes }) => writes) : [];
  if (!own.some((service) => written(service).length > 0)) return [];
  const writers = new Map<string, string[]>();
  for (const service of state.services.values()) {
    for (const key of service.stack === stack ? [] : written(service).map(dataKey))
      if (!writers.get(key)?.push(service.name)) writers.set(key, [service.name]);
  }
  return own.flatMap((service) =>
    written(service).flatMap((mounted) => {
      const homeOf = (name: string): Node | undefined => state.nodes.get(state.pins.get(name, '1', mounted)?.nodeId);
      const home = homeOf(service.name);
      const mayMeet = (theirs: Node | undefined): boolean =>
        !theirs || (home ? home === theirs : isEligible(state, service.spec, theirs));
      const rivals = (writers.get(dataKey(mounted)) ?? []).filter(
        (name) => isSharedOn(state, undefined, mounted) || mayMeet(homeOf(name)),
      );
      if (rivals.length === 0) return [];
      return [
        `${service.name} writes to ${describe(mounted)}, and so does ${inWords(rivals.sort())}, of another stack`,
      ];
    }),
  );
}
