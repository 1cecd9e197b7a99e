import { type EngineNeed, engineNeedsOf } from '../../../../shared/model/engine-needs.ts';
import type { ContainerSpec } from '../../../../shared/model/spec.ts';
import type { Node } from '../../state/records.ts';
import type { State } from '../../state/state.ts';
import { type Check, EFFORT, type Filter } from '../filter.ts';

function versionOf({ fingerprint }: Node): string | undefined {
  return fingerprint.attributes?.['engine.version'];
}

/** Docker's versions began at 17 when they took this form. Any other is another engine's, which its agent judges. */
function lacks(node: Node, { docker }: EngineNeed): boolean {
  const major = Number.parseInt(versionOf(node) ?? '', 10);
  return major >= 17 && major < docker;
}

function checkOf(need: EngineNeed): Check {
  return {
    kind: 'admission',
    test: ({ node }) => !lacks(node, need),
    explain: ({ node }) => ({
      message: `${need.key} needs Docker ${need.docker}, has ${versionOf(node)}`,
      fix: { text: `upgrade Docker on ${node.name} to ${need.docker} or later`, effort: EFFORT.host },
    }),
  };
}

export const engineVersion: Filter = {
  name: 'engine-version',
  summary: (nodes) => `Docker too old on ${nodes}`,
  checks: ({ container }) =>
    engineNeedsOf(container)
      .filter(({ isEssential }) => isEssential)
      .map(checkOf),
};

/** For the keys that a task runs without on an engine that is too old for them. */
export function engineWarnings(state: State, service: string, container: ContainerSpec): string[] {
  return engineNeedsOf(container)
    .filter((need) => !need.isEssential && [...state.nodes.values()].some((node) => lacks(node, need)))
    .map(({ key, docker }) => `service ${service}: ${key} is not applied on the nodes whose Docker is below ${docker}`);
}
