// The step of a deploy that asks the nodes about the stack's data.

import type { StackSpec } from '../../../shared/model/spec.ts';
import { writerOf } from '../../../shared/model/writers.ts';
import { MAX_INVENTORY_PATHS } from '../../../shared/protocol/volumes.ts';
import {
  newSoleServices,
  otherComposeName,
  takeOverVolumes,
  takeoverRisks,
  takeoverWarnings,
} from '../../core/commands/volumes/takeover.ts';
import type { State } from '../../core/state/state.ts';
import { boundPathsOf, pathsInUse, recordPaths } from '../../core/storage/inventory.ts';
import { BRIEF_WAIT_MS } from '../inventory.ts';
import type { DeployParts, Preparation } from './prepare.ts';

/**
 * The host paths to ask about: those that the stack will bind, those that it binds now, and those that its slots are
 * pinned to. A change of mounts could leave data behind in the last two.
 */
function pathsOf(state: State, { name: stack, services }: StackSpec): string[] {
  const deployed = [...state.servicesByStack.of(stack).values()].flatMap(({ spec }) => boundPathsOf(spec));
  const pins = services.flatMap(({ name }) => [...state.pins.byService.of(`${stack}_${name}`).values()]);
  const pinned = pins.flatMap(({ kind, name }) => (kind === 'path' && !name.includes('{{') ? name : []));
  return [...new Set([...services.flatMap(({ task }) => boundPathsOf(task)), ...deployed, ...pinned])].slice(
    0,
    MAX_INVENTORY_PATHS,
  );
}

/** Finds where the stack's data is, who else writes to it, and what Compose or an earlier cluster has left of it. */
export async function findData(
  { loop, inventory }: Pick<DeployParts, 'loop' | 'inventory'>,
  stack: StackSpec,
): Promise<Preparation> {
  const { paths, isNew, hadData } = await loop.read((state) => ({
    paths: pathsOf(state, stack),
    isNew: newSoleServices(state, stack).length > 0,
    hadData: stack.services.some(({ name }) => state.pins.byService.of(`${stack.name}_${name}`).size > 0),
  }));
  const volumes = stack.services.flatMap(({ name, task: { container } }) => [
    ...(container.mounts ?? []).flatMap((mount) => (mount.type === 'volume' && mount.source ? mount.source : [])),
    ...writerOf(stack.name, name, container).mounts.flatMap(({ source, writes }) => (writes ? source : [])),
  ]);
  const hasData = hadData || volumes.length + paths.length > 0;
  if (!hasData && !isNew) return { stack };
  const about = {
    name: stack.name,
    volumes: [...new Set(volumes)],
    file: stack.source?.files[0],
    images: Object.fromEntries(stack.services.map(({ name, task }) => [name, task.container.image])),
  };
  const survey = await inventory.survey(paths, about, hasData ? Infinity : BRIEF_WAIT_MS);
  const { unheard, writers, left, projects } = survey;
  return {
    stack,
    warnings: takeoverWarnings(stack, writers),
    consent: {
      risks: await loop.read((state) => [
        ...takeoverRisks(state, stack, left, unheard),
        ...otherComposeName(state, stack, projects),
      ]),
      unheard,
      foreign: writers.map((writer) => ({ ...writer, node: writer.node.name })),
    },
    record(tx) {
      takeOverVolumes(tx, stack, left);
      if (paths.length === 0) return;
      const inUse = pathsInUse(tx.state, paths);
      for (const [nodeId, found] of survey.paths) recordPaths(tx, nodeId, found, inUse);
    },
  };
}
