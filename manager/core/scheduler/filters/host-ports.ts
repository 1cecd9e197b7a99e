import type { Port } from '../../../../shared/model/network.ts';
import { portKey } from '../../../../shared/util/address.ts';
import { isContested, wantsAddress, wantsOnEveryNode, wouldBeInternalOnly } from '../../network/attachments.ts';
import { hasJoined } from '../../network/membership.ts';
import { addPortClaim, type Claims, rivalPortClaims } from '../../state/claims.ts';
import { isInternalOnly, isRouted, routablePorts } from '../../state/ports.ts';
import type { Spec } from '../../state/records.ts';
import type { State } from '../../state/state.ts';
import { holderNames } from '../explanations.ts';
import { type Check, EFFORT, type Filter, type Offer } from '../filter.ts';

const FIX = {
  text: 'publish another port, or give only the container port so that Docker chooses',
  effort: EFFORT.file,
};

function isFree(port: Port, published: number, taken: Claims): boolean {
  return !rivalPortClaims(port, published).some((key) => taken.has(key));
}

function isOnEveryNode(state: State, key: string): boolean {
  return [...state.network.specsByPort.of(key).values()].some((spec) => wantsOnEveryNode(state, spec, key));
}

/** The lowest free port of each range, or undefined if some range has none left. */
function pickPorts(state: State, ranges: Port[], taken: Claims, own: Claims): number[] | undefined {
  const mine = new Map(own);
  const picked: number[] = [];
  for (const port of ranges) {
    const { published: first = 0, publishedEnd: last = 0 } = port;
    let candidate = first;
    const isOpen = (published: number): boolean =>
      isFree(port, published, taken) &&
      isFree(port, published, mine) &&
      !isOnEveryNode(state, portKey({ ...port, published }));
    while (candidate <= last && !isOpen(candidate)) candidate++;
    if (candidate > last) return undefined;
    addPortClaim(mine, port, candidate);
    picked.push(candidate);
  }
  return picked;
}

function fixedCheck(fixed: Port[], spec: Spec, state: State): Check {
  const rivalsOf = (ports: Port[]): string[] => ports.flatMap((port) => rivalPortClaims(port, port.published ?? 0));
  const rivals = rivalsOf(fixed);
  /** The ports that the task would bind on the node itself, because the cluster network wouldn't route them. */
  const boundAt = ({ node, held }: Offer): Port[] => {
    if (isInternalOnly({ spec, grants: held })) return [];
    if (held) return fixed.filter((port) => !isRouted({ spec, grants: held }, port));
    if (!hasJoined(state, node) || !wantsAddress(state, spec)) return fixed;
    if (wouldBeInternalOnly(state, spec)) return [];
    return fixed.filter((port) => !routablePorts(spec).has(portKey(port)) || isContested(state, spec, port));
  };
  const blockedAt = (offer: Offer): Port[] =>
    boundAt(offer).filter((port) => !isFree(port, port.published ?? 0, offer.taken));
  return {
    kind: 'conflict',
    test: (offer) => !rivals.some((key) => offer.taken.has(key)) || blockedAt(offer).length === 0,
    explain(offer) {
      const blocked = blockedAt(offer);
      const [first, ...more] = blocked;
      const ports = `${first?.published}/${first?.protocol}${more.length > 0 ? ` and ${more.length} more` : ''}`;
      const holders = holderNames(state, offer.node.id, rivalsOf(blocked));
      return { message: `needs port ${ports}, held by ${holders}`, fix: FIX };
    },
  };
}

function rangesCheck(ranges: Port[], fixed: Port[], state: State): Check {
  const own = new Map<string, number>();
  for (const port of fixed) addPortClaim(own, port, port.published ?? 0);
  const names = ranges.map((port) => `${port.published}-${port.publishedEnd}/${port.protocol}`);
  return {
    kind: 'conflict',
    test: ({ taken, held }) =>
      held
        ? ranges.every((port, index) => isFree(port, held.hostPorts?.[index] ?? 0, taken))
        : pickPorts(state, ranges, taken, own) !== undefined,
    explain: () => ({ message: `needs a port of ${names.join(' and of ')}, and none is free`, fix: FIX }),
    grant: ({ taken }) => ({ hostPorts: pickPorts(state, ranges, taken, own) }),
  };
}

/** Refuses a node on which another task has bound one of the task's ports, and picks a port from each range. */
export const hostPorts: Filter = {
  name: 'host-ports',
  summary: (nodes) => `host-mode port already in use on ${nodes}`,
  checks(spec, state) {
    const { ports = [] } = spec.container;
    const ranges = ports.filter((port) => port.publishedEnd !== undefined);
    const fixed = ports.filter((port) => port.published !== undefined && port.publishedEnd === undefined);
    return [
      ...(fixed.length > 0 ? [fixedCheck(fixed, spec, state)] : []),
      ...(ranges.length > 0 ? [rangesCheck(ranges, fixed, state)] : []),
    ];
  },
};
