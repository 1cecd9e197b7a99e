import { parseTarget } from '../../../../shared/constraints/index.ts';
import type { Placement } from '../../../../shared/model/placement.ts';
import { plural } from '../../../../shared/util/quantity.ts';
import { serviceClaim, stackClaim } from '../../state/claims.ts';
import type { Spec } from '../../state/records.ts';
import type { State } from '../../state/state.ts';
import { factCheck } from '../facts.ts';
import { type Check, EFFORT, type Filter, type Offer } from '../filter.ts';

type Rule = NonNullable<Placement['distinctProperty']>[number];

function checksOf({ key, limit, scope }: Rule, spec: Spec, state: State): Check[] {
  const target = parseTarget(key);
  const claim = scope === 'stack' ? stackClaim(spec.stack) : serviceClaim(spec.service);
  let indexed = { atVersion: -1, nodeIds: new Map<string | undefined, string[]>() };

  /** The ready nodes with this value. If down nodes counted, their tasks could never be replaced in the same rack. */
  const peersOf = (value: string | undefined): string[] => {
    if (indexed.atVersion !== state.nodeIndex.version) {
      indexed = { atVersion: state.nodeIndex.version, nodeIds: new Map() };
      for (const node of state.nodes.values()) {
        if (node.status !== 'ready') continue;
        const peers = indexed.nodeIds.get(target.read(node));
        if (peers) peers.push(node.id);
        else indexed.nodeIds.set(target.read(node), [node.id]);
      }
    }
    return indexed.nodeIds.get(value) ?? [];
  };
  const countFor = ({ node, takenOn }: Offer): number =>
    peersOf(target.read(node)).reduce((sum, nodeId) => sum + (takenOn(nodeId).get(claim) ?? 0), 0);
  /**
   * A running task is held to the higher of its own limit and the newest release's. Otherwise the tasks of a release
   * that raises or drops the limit would evict the tasks that have yet to be updated.
   */
  const limitFor = ({ held }: Offer): number => {
    const latest = held && state.services.get(spec.service)?.spec;
    if (!latest || latest === spec) return limit;
    const rule = latest.placement.distinctProperty?.find((other) => other.key === key && other.scope === scope);
    return Math.max(limit, rule?.limit ?? Infinity);
  };

  return [
    factCheck({
      kind: 'eligibility',
      paths: [target.fact],
      read: target.read,
      passes: (value) => value !== undefined,
      explain: (_value, { name }) => ({
        message: `has no ${target.name}, which distinct_property needs`,
        fix: { text: `give ${name} a value for ${target.name}`, effort: EFFORT.command },
      }),
    }),
    {
      kind: 'capacity',
      test: (offer) => target.read(offer.node) === undefined || countFor(offer) < limitFor(offer),
      explain: (offer) => ({
        message: `${target.name} ${target.read(offer.node)} already has ${plural(countFor(offer), 'task')} of the ${scope}, and the limit is ${limit}`,
        fix: { text: `raise the limit of distinct_property to ${countFor(offer) + 1}`, effort: EFFORT.file },
      }),
    },
  ];
}

/** `x-berth.distinct_property`: a limit on the tasks that share one value of a node property, such as a rack. */
export const distinctProperty: Filter = {
  name: 'distinct-property',
  looksAcrossNodes: true,
  summary: (nodes) => `distinct_property not satisfied on ${nodes}`,
  checks: (spec, state) => (spec.placement.distinctProperty ?? []).flatMap((rule) => checksOf(rule, spec, state)),
};
