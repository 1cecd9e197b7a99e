import type { Port } from '../../../shared/model/spec.ts';
import { addPortClaim, type Claims, rivalPortClaims } from '../../state/claims.ts';
import type { Filter } from '../filter.ts';

/** The lowest free port of each range, or undefined if some range has none left. */
function pickPorts(ranges: Port[], taken: Claims, own: Claims): number[] | undefined {
  const mine = new Map(own);
  const picked: number[] = [];
  for (const port of ranges) {
    const { published: first = 0, publishedEnd: last = 0 } = port;
    let candidate = first;
    while (candidate <= last && rivalPortClaims(port, candidate).some((key) => taken.has(key) || mine.has(key))) {
      candidate++;
    }
    if (candidate > last) return undefined;
    addPortClaim(mine, port, candidate);
    picked.push(candidate);
  }
  return picked;
}

export const hostPorts: Filter = {
  name: 'host-ports',
  kind: 'room',
  summary: (nodes) => `host-mode port already in use on ${nodes}`,
  prepare({ container: { ports = [] } }) {
    const ranges = ports.filter((port) => port.publishedEnd !== undefined);
    const own = new Map<string, number>();
    const rivals: string[] = [];
    for (const port of ports) {
      if (port.published === undefined || port.publishedEnd !== undefined) continue;
      addPortClaim(own, port, port.published);
      rivals.push(...rivalPortClaims(port, port.published));
    }
    if (rivals.length + ranges.length === 0) return undefined;
    return {
      passes: (_node, taken) =>
        !rivals.some((key) => taken.has(key)) && (ranges.length === 0 || pickPorts(ranges, taken, own) !== undefined),
      grant: (_node, taken) => (ranges.length === 0 ? undefined : { hostPorts: pickPorts(ranges, taken, own) }),
    };
  },
};
