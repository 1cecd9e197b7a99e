import type { Fingerprint } from '../../shared/model/node.ts';
import type { DeclaredResources } from '../docker/engine.ts';
import { truncate } from './probe.ts';

type Facts = Pick<Fingerprint, 'genericResources' | 'namedResources'>;

/** A kind with ids has a count too, so that whatever only counts needs no second case. */
export function genericFacts(declared: DeclaredResources): Facts {
  const kinds = Object.entries(declared).map(([kind, amount]) => ({
    kind: truncate(kind),
    amount: typeof amount === 'number' ? amount : [...new Set(amount.map(truncate))],
  }));
  const named = kinds.flatMap(({ kind, amount }) => (typeof amount === 'number' ? [] : [[kind, amount]]));
  return {
    genericResources: Object.fromEntries(
      kinds.map(({ kind, amount }) => [kind, typeof amount === 'number' ? amount : amount.length]),
    ),
    ...(named.length > 0 && { namedResources: Object.fromEntries(named) }),
  };
}

/** If several parts declare a kind, the last one's declaration holds. */
export function mergeGenericFacts(parts: Facts[]): Facts {
  if (!parts.some((part) => part.genericResources)) return {};
  return genericFacts(Object.assign({}, ...parts.flatMap((part) => [part.genericResources, part.namedResources])));
}
