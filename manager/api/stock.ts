import type { StackSpec } from '../../shared/model/spec.ts';
import { someNames } from '../../shared/some-names.ts';
import { MAX_STOCK_PATHS } from '../../shared/volumes.ts';
import type { Node } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { boundPathsOf, namedVolumesOf, pathsInUse, recordPaths, volumesIn } from '../volumes/stock.ts';
import { strangerWarnings } from '../volumes/strangers.ts';
import type { ApiParts } from './context.ts';
import type { Preparation } from './preparation.ts';

/** A volume that no node is known to have is made anew, which is wrong if a node that did not answer has it. */
function unheardWarnings(state: State, volumes: string[], unheard: Node[]): string[] {
  if (unheard.length === 0) return [];
  const unseen = new Set(volumes.filter((name) => !name.includes('{{')));
  for (const stock of state.volumes.tables.stock.values()) for (const { name } of volumesIn(stock)) unseen.delete(name);
  if (unseen.size === 0) return [];
  const nodes = someNames(unheard.map(({ name }) => name));
  return [`${nodes} could not be asked for volumes, and no other node has ${someNames([...unseen])}`];
}

export async function withStock(parts: ApiParts, stack: StackSpec): Promise<Preparation> {
  const volumes = stack.services.flatMap(({ task }) => namedVolumesOf(task));
  const paths = [...new Set(stack.services.flatMap(({ task }) => boundPathsOf(task)))].slice(0, MAX_STOCK_PATHS);
  if (volumes.length + paths.length === 0) return { stack };
  const survey = await parts.stock.survey(paths, { name: stack.name, volumes });
  const unheard = await parts.loop.read((state) => unheardWarnings(state, volumes, survey.unheard));
  return {
    stack,
    warnings: [...unheard, ...strangerWarnings(stack, survey.strangers)],
    record(turn) {
      if (paths.length === 0) return;
      const inUse = pathsInUse(turn.state, paths);
      for (const [nodeId, found] of survey.paths) recordPaths(turn, nodeId, found, inUse);
    },
  };
}

/** A new stack that mounts nothing takes no stock, and may yet take over from a project with data in its images' volumes. */
export async function takeoverWarnings(parts: ApiParts, stack: StackSpec): Promise<string[]> {
  const takesStock = stack.services.some(({ task }) => namedVolumesOf(task).length + boundPathsOf(task).length > 0);
  if (takesStock || (await parts.loop.read((state) => state.servicesByStack.of(stack.name).size > 0))) return [];
  return strangerWarnings(stack, await parts.stock.glance(stack.name));
}
