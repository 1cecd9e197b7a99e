// Finds a service that would run the same program on the same data as another service, or as a foreign container. Each
// agent checks its own host before it starts a container. This check refuses the change earlier, and covers network
// shares, where no single agent sees both writers.

import { IMAGE_PROGRAM, sharedDataMount, type Writer, writerOf } from '../../../../shared/model/writers.ts';
import { sameContent } from '../../../../shared/util/canonical.ts';
import { isEligible } from '../../scheduler/affinity/groups.ts';
import { dataKey } from '../../state/pins.ts';
import { stoppedReason } from '../../state/queries.ts';
import type { Node, Service } from '../../state/records.ts';
import type { State } from '../../state/state.ts';
import { dataOf, describe, isSharedOn, type Mounted, mountsOf } from '../../storage/mounts.ts';

/** A running container that is not the cluster's, with its name and its node's. */
export type ForeignContainer = Writer & { container: string; node: string };

export function writerOfService({ stack, name, spec }: Service): Writer {
  return writerOf(stack, name, spec.container, spec.placement.multiWriter);
}

function isActive(service: Service | undefined): service is Service {
  return service !== undefined && stoppedReason(service) === undefined;
}

function isWriting(service: Service): boolean {
  return isActive(service) && mountsOf(service.spec).some(({ writes }) => writes);
}

const programKey = ({ images, program }: Writer): string => `${images} ${program}`;

/** The cluster's writing services, by `programKey`. */
function writersByProgram(state: State): Map<string, [Service, Writer][]> {
  const writers = new Map<string, [Service, Writer][]>();
  for (const service of [...state.services.values()].filter(isWriting)) {
    const writer = writerOfService(service);
    const key = programKey(writer);
    if (!writers.get(key)?.push([service, writer])) writers.set(key, [[service, writer]]);
  }
  return writers;
}

/** Whether two services could get the same files under one name: it is a share, or they can be on one node. */
function mayGetSameFiles(state: State, own: Service, other: Service, mounted: Mounted): boolean {
  if (isSharedOn(state, undefined, mounted)) return true;
  const nodesOf = ({ name, spec }: Service): Node[] => {
    const pins = [...state.pins.byService.of(name).values()].filter((pin) => dataKey(pin) === dataKey(mounted));
    if (pins.length > 0) return pins.flatMap(({ nodeId }) => state.nodes.get(nodeId) ?? []);
    return [...state.nodes.values()].filter((node) => isEligible(state, spec, node));
  };
  const theirs = new Set(nodesOf(other));
  return nodesOf(own).some((node) => theirs.has(node));
}

/**
 * A stack often runs one image in several roles on one folder, told apart by a command or by variables. Variables alone
 * don't count under /var/lib, where databases keep their files.
 */
function areRolesOfOneStack(a: Service, b: Service, { program }: Writer, { target }: Mounted): boolean {
  if (a.stack !== b.stack) return false;
  if (program !== IMAGE_PROGRAM) return true;
  return !target.startsWith('/var/lib/') && !sameContent(a.spec.container.environment, b.spec.container.environment);
}

function areDuplicates(a: Service | undefined, b: Service | undefined): boolean {
  return isActive(a) && isActive(b) && sharedDataMount(writerOfService(a), writerOfService(b)) !== undefined;
}

/**
 * Gives a risk for each changed service that would become a second writer. `asBefore` gives a service as it was before
 * the change: a pair that were duplicates already is no new risk.
 */
export function duplicateWriterRisks(
  state: State,
  changed: Service[],
  asBefore: (service: Service) => Service | undefined,
  foreign: ForeignContainer[],
): string[] {
  const writing = changed.filter(isWriting);
  if (writing.length === 0) return [];
  const writers = writersByProgram(state);
  // Each pair is reported once, not once from each side.
  const reported = new Set<string>();

  return writing.flatMap((service) => {
    const own = writerOfService(service);
    const sharedWith = (other: Writer): Mounted | undefined => {
      const target = sharedDataMount(own, other)?.target;
      return dataOf(state, service.spec).find((each) => each.target === target && !each.name.includes('{{'));
    };
    const risk = (mounted: Mounted, who: string): string =>
      `${service.name} would be a second writer of ${describe(mounted)}: ${who} runs the same program on it`;

    for (const other of foreign) {
      const mounted = sharedWith(other);
      if (mounted && isSharedOn(state, undefined, mounted))
        return risk(mounted, `the container ${other.container} on ${other.node}`);
    }
    for (const [other, writer] of writers.get(programKey(own)) ?? []) {
      if (other.name === service.name || reported.has(other.name)) continue;
      const mounted = sharedWith(writer);
      if (!mounted || areRolesOfOneStack(service, other, own, mounted)) continue;
      if (areDuplicates(asBefore(service), asBefore(other)) || !mayGetSameFiles(state, service, other, mounted))
        continue;
      reported.add(service.name);
      return risk(mounted, other.name);
    }
    return [];
  });
}
