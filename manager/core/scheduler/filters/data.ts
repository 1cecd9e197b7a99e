import type { Spec } from '../../state/records.ts';
import type { State } from '../../state/state.ts';
import { mountsOf, presenceOn } from '../../storage/mounts.ts';
import { projectNodeIdOf } from '../../storage/pinning.ts';
import { type Affinity, type Check, EFFORT, type Filter, type Offer } from '../filter.ts';

/** A check that applies those of the offer's affinity rules that belong to `filter`. */
export function affinityCheck(filter: Affinity['filter']): Check {
  const broken = ({ node, affinity }: Offer): Affinity | undefined =>
    affinity?.rules.find((rule) => rule.filter === filter && rule.objection(node) !== undefined);
  return {
    kind: 'admission',
    test: (offer) => offer.affinity === undefined || broken(offer) === undefined,
    explain(offer) {
      const rule = broken(offer);
      const text = rule?.fix?.(offer.node);
      const message = rule?.objection(offer.node) ?? '';
      // The greatest effort and distance, so that `why` first suggests bringing a node back, which loses nothing.
      return text ? { message, fix: { text, effort: EFFORT.host, distance: 1 } } : { message };
    },
  };
}

function projectCheck(state: State, spec: Spec): Check {
  return {
    kind: 'eligibility',
    test: ({ node }) => node.id === projectNodeIdOf(state, spec),
    explain: ({ node }) => ({
      message: `it binds the project's folder, which is on ${state.nodes.get(projectNodeIdOf(state, spec))?.name ?? 'a node that was removed'}`,
      fix: { text: `copy the project to ${node.name}, and deploy from there`, effort: EFFORT.host, distance: 1 },
    }),
  };
}

function externalChecks(state: State, spec: Spec): Check[] {
  return mountsOf(spec)
    .filter(({ isExternal, name }) => isExternal && !name.includes('{{'))
    .map((volume) => ({
      kind: 'admission',
      test: ({ node }) => presenceOn(state, node, volume) !== 'missing',
      explain: ({ node }) => ({
        message: `doesn't have the external volume ${volume.name}`,
        fix: {
          text: `"berth volume create ${volume.name} --node ${node.name}" makes an empty one`,
          effort: EFFORT.host,
          distance: 1,
        },
      }),
    }));
}

/** Makes a task wait for the node that has its data, rather than start with an empty volume elsewhere. */
export const data: Filter = {
  name: 'data',
  summary: (nodes) => `its data is not on ${nodes}`,
  checks(spec, state) {
    const { projectNodeId } = spec.placement;
    return [
      ...(projectNodeId === undefined ? [] : [projectCheck(state, spec)]),
      affinityCheck('data'),
      ...externalChecks(state, spec),
    ];
  },
};
