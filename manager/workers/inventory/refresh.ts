import type { StackSpec } from '../../../shared/model/spec.ts';
import { writerOf } from '../../../shared/model/writers.ts';
import { MAX_INVENTORY_PATHS } from '../../../shared/protocol/volumes.ts';
import type { ApiParts } from '../../api/context.ts';
import {
  newSoleServices,
  otherComposeName,
  takeOverVolumes,
  takeoverRisks,
  takeoverWarnings,
} from '../../core/commands/volumes/takeover.ts';
import type { Service } from '../../core/state/records.ts';
import type { State } from '../../core/state/state.ts';
import { boundPathsOf, pathsInUse, recordPaths } from '../../core/storage/inventory.ts';
import { dataOf } from '../../core/storage/mounts.ts';
import type { Preparation } from '../deploy/preparation.ts';

/** For a stack that names no data, nodes that are just connecting are waited for only this long. */
export const BRIEF_PATIENCE_MS = 2000;

/** What the stack's services bind now, and what they have had data in, which a change to their mounts would leave. */
function pathsOf(state: State, { name: stack, services }: StackSpec): string[] {
  const deployed = [...state.servicesByStack.of(stack).values()].flatMap(({ spec }) => boundPathsOf(spec));
  const pins = services.flatMap(({ name }) => [...state.pins.byService.of(`${stack}_${name}`).values()]);
  const pinned = pins.flatMap(({ kind, name }) => (kind === 'path' && !name.includes('{{') ? name : []));
  return [...new Set([...services.flatMap(({ task }) => boundPathsOf(task)), ...deployed, ...pinned])].slice(
    0,
    MAX_INVENTORY_PATHS,
  );
}

/** Asks the nodes where the stack's data is, and who else writes to it. */
export async function withInventory(parts: ApiParts, stack: StackSpec): Promise<Preparation> {
  const { loop } = parts;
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
  const survey = await parts.stock.survey(paths, about, hasData ? Infinity : BRIEF_PATIENCE_MS);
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

/** Ahead of a command that goes by which of these services' volumes and folders have files in them. */
export async function refreshInventoryFor(
  parts: ApiParts,
  servicesIn: (state: State) => (Service | undefined)[],
): Promise<void> {
  const hasData = await parts.loop.read((state) =>
    servicesIn(state).some((service) => service && dataOf(state, service.spec).length > 0),
  );
  if (hasData) await parts.stock.refreshAll(BRIEF_PATIENCE_MS);
}
