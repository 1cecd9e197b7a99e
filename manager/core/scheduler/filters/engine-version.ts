import { type EngineNeed, engineNeedsOf } from '../../../../shared/model/engine-needs.ts';
import type { ContainerSpec } from '../../../../shared/model/spec.ts';
import type { Node } from '../../state/records.ts';
import type { State } from '../../state/state.ts';
import { type Check, EFFORT, type Filter } from '../filter.ts';

function versionOf({ fingerprint }: Node): string | undefined {
  return fingerprint.attributes?.['engine.version'];
}

/**
 * Whether the node's Docker is too old. A major version below 17 is another engine's, such as Podman's, and is left to
 * the agent to judge.
 */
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

/** Refuses a node whose Docker is too old for a Compose key that the task can't run without. */
export const engineVersion: Filter = {
  name: 'engine-version',
  summary: (nodes) => `Docker too old on ${nodes}`,
  checks: ({ container }) =>
    engineNeedsOf(container)
      .filter(({ isEssential }) => isEssential)
      .map(checkOf),
};

/** Warnings about the optional Compose keys that some node's Docker is too old to apply. */
export function engineWarnings(state: State, service: string, container: ContainerSpec): string[] {
  return engineNeedsOf(container)
    .filter((need) => !need.isEssential && [...state.nodes.values()].some((node) => lacks(node, need)))
    .map(({ key, docker }) => `service ${service}: ${key} is not applied on the nodes whose Docker is below ${docker}`);
}
