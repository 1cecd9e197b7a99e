import type { Port } from '../../../shared/model/network.ts';
import { addPortClaim, type Claims, rivalPortClaims } from '../../state/claims.ts';
import type { State } from '../../state/state.ts';
import { type Check, EFFORT, type Filter } from '../filter.ts';
import { holderNames } from '../holders.ts';

const FIX = {
  text: 'publish another port, or give only the container port so that Docker chooses',
  effort: EFFORT.file,
};

function isFree(port: Port, published: number, taken: Claims): boolean {
  return !rivalPortClaims(port, published).some((key) => taken.has(key));
}

/** The lowest free port of each range, or undefined if some range has none left. */
function pickPorts(ranges: Port[], taken: Claims, own: Claims): number[] | undefined {
  const mine = new Map(own);
  const picked: number[] = [];
  for (const port of ranges) {
    const { published: first = 0, publishedEnd: last = 0 } = port;
    let candidate = first;
    while (candidate <= last && !(isFree(port, candidate, taken) && isFree(port, candidate, mine))) candidate++;
    if (candidate > last) return undefined;
    addPortClaim(mine, port, candidate);
    picked.push(candidate);
  }
  return picked;
}

function fixedCheck(fixed: Port[], state: State): Check {
  const rivals = fixed.flatMap((port) => rivalPortClaims(port, port.published ?? 0));
  return {
    kind: 'rivalry',
    test: ({ taken }) => !rivals.some((key) => taken.has(key)),
    explain({ node, taken }) {
      const [first, ...more] = fixed.filter((port) => !isFree(port, port.published ?? 0, taken));
      const ports = `${first?.published}/${first?.protocol}${more.length > 0 ? ` and ${more.length} more` : ''}`;
      return { message: `needs port ${ports}, held by ${holderNames(state, node.id, rivals)}`, fix: FIX };
    },
  };
}

function rangesCheck(ranges: Port[], fixed: Port[]): Check {
  const own = new Map<string, number>();
  for (const port of fixed) addPortClaim(own, port, port.published ?? 0);
  const names = ranges.map((port) => `${port.published}-${port.publishedEnd}/${port.protocol}`);
  return {
    kind: 'rivalry',
    test: ({ taken, held }) =>
      held
        ? ranges.every((port, index) => isFree(port, held.hostPorts?.[index] ?? 0, taken))
        : pickPorts(ranges, taken, own) !== undefined,
    explain: () => ({ message: `needs a port of ${names.join(' and of ')}, and none is free`, fix: FIX }),
    grant: ({ taken }) => ({ hostPorts: pickPorts(ranges, taken, own) }),
  };
}

export const hostPorts: Filter = {
  name: 'host-ports',
  summary: (nodes) => `host-mode port already in use on ${nodes}`,
  checks({ container: { ports = [] } }, state) {
    const ranges = ports.filter((port) => port.publishedEnd !== undefined);
    const fixed = ports.filter((port) => port.published !== undefined && port.publishedEnd === undefined);
    return [
      ...(fixed.length > 0 ? [fixedCheck(fixed, state)] : []),
      ...(ranges.length > 0 ? [rangesCheck(ranges, fixed)] : []),
    ];
  },
};
