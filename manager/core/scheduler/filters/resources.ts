import type { Fingerprint } from '../../../../shared/model/node.ts';
import { formatBytes, plural } from '../../../../shared/util/quantity.ts';
import { genericClaim, MEMORY_BYTES, MICRO_CPUS, toMicroCpus } from '../../state/claims.ts';
import type { Spec } from '../../state/records.ts';
import type { State } from '../../state/state.ts';
import { holdersOf } from '../explanations.ts';
import { isUnknown } from '../facts.ts';
import { type Check, EFFORT, type Filter } from '../filter.ts';
import { countOf, isKindUnknown } from '../generic-resources.ts';

/** An amount of CPU, memory or a generic resource that each task of a spec reserves. */
export interface Reservation {
  claim: string;
  /** Whether the probe that reports the node's capacity has failed. */
  isUnknownOn(fingerprint: Fingerprint): boolean;
  amount: number;
  capacity(fingerprint: Fingerprint): number;
  format(amount: number): string;
}

export function reservationsOf({ container: { reservations = {} } }: Spec): Reservation[] {
  const all: Reservation[] = [
    {
      claim: MICRO_CPUS,
      isUnknownOn: (fingerprint) => isUnknown(fingerprint, 'cpus'),
      amount: toMicroCpus(reservations.cpus),
      capacity: ({ cpus }) => toMicroCpus(cpus),
      format: (amount) => plural(amount / 1e6, 'CPU'),
    },
    {
      claim: MEMORY_BYTES,
      isUnknownOn: (fingerprint) => isUnknown(fingerprint, 'memoryBytes'),
      amount: reservations.memoryBytes ?? 0,
      capacity: ({ memoryBytes = 0 }) => memoryBytes,
      format: formatBytes,
    },
    ...Object.entries(reservations.generic ?? {}).map(
      ([kind, amount]): Reservation => ({
        claim: genericClaim(kind),
        isUnknownOn: (fingerprint) => isKindUnknown(fingerprint, kind),
        amount,
        capacity: (fingerprint) => countOf(fingerprint, kind),
        format: (count) => `${count} ${kind}`,
      }),
    ),
  ];
  return all.filter(({ amount }) => amount > 0);
}

function checkOf({ claim, isUnknownOn, amount, capacity, format }: Reservation, state: State): Check {
  return {
    kind: 'capacity',
    test({ node: { fingerprint }, taken }) {
      if (isUnknownOn(fingerprint)) return 'unknown';
      return amount + (taken.get(claim) ?? 0) <= capacity(fingerprint);
    },
    explain({ node, taken }) {
      const total = capacity(node.fingerprint);
      const free = Math.max(0, total - (taken.get(claim) ?? 0));
      const holders = holdersOf(state, node.id, [claim]).map(([service, held]) => `${service} holds ${format(held)}`);
      const ways = [
        ...(free > 0 ? [`reserve ${format(free)} or less`] : []),
        `${amount <= total ? 'free' : 'add'} ${format(amount - free)} on ${node.name}`,
      ];
      return {
        message: `needs ${format(amount)}, ${format(free)} free${free < total ? `; ${holders.join(', ')}` : ''}`,
        fix: { text: ways.join(', or '), effort: EFFORT.file, distance: (amount - free) / amount },
      };
    },
  };
}

/** Refuses a node that has too little unreserved CPU, memory or generic resource. */
export const resources: Filter = {
  name: 'resources',
  summary: (nodes) => `insufficient resources on ${nodes}`,
  checks: (spec, state) => reservationsOf(spec).map((reservation) => checkOf(reservation, state)),
};
