// The step of a deploy that asks the nodes about the stack's data.

import type { StackSpec } from '../../../shared/model/spec.ts';
import { writerOf } from '../../../shared/model/writers.ts';
import { MAX_INVENTORY_PATHS } from '../../../shared/protocol/volumes.ts';
import { sameContent } from '../../../shared/util/canonical.ts';
import {
  newSoleServices,
  otherComposeName,
  takeOverVolumes,
  takeoverRisks,
  takeoverWarnings,
} from '../../core/commands/volumes/takeover.ts';
import type { Node } from '../../core/state/records.ts';
import type { State } from '../../core/state/state.ts';
import { boundPathsOf, pathsInUse, recordPaths } from '../../core/storage/inventory.ts';
import { BRIEF_WAIT_MS, type Survey } from '../inventory.ts';
import { imageVolumesOf } from './images.ts';
import type { DeployParts, Preparation, StepParts } from './prepare.ts';

/** A survey that began at most this long ago is not repeated. */
const FRESH_MS = 500;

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

/** What the nodes said of a stack's data, and the paths that they were asked about. */
export interface StackSurvey extends Survey {
  asked: string[];
}

/** Undefined if the stack has no data and no new service, unless the survey is `required`. */
export type SurveyStack = (stack: StackSpec, need?: 'required') => Promise<StackSurvey | undefined>;

/**
 * Gives the function with which one deploy's steps ask the nodes. They share an answer only while it is fresh.
 * Registries can take many seconds, and a check for a second writer on an answer that old could miss a container that
 * has started since.
 */
export function surveyor({ loop, inventory }: Pick<DeployParts, 'loop' | 'inventory'>): SurveyStack {
  let last: { question: unknown; survey: StackSurvey; atMs: number } | undefined;
  return async (stack, need) => {
    const { paths, nodeIds, isNew, hadData, nowMs } = await loop.read((state, nowMs) => ({
      paths: pathsOf(state, stack),
      nodeIds: [...state.nodes.keys()],
      isNew: newSoleServices(state, stack).length > 0,
      hadData: stack.services.some(({ name }) => state.pins.byService.of(`${stack.name}_${name}`).size > 0),
      nowMs,
    }));
    const volumes = stack.services.flatMap(({ name, task: { container } }) => [
      ...(container.mounts ?? []).flatMap((mount) => (mount.type === 'volume' && mount.source ? mount.source : [])),
      ...writerOf(stack.name, name, container).mounts.flatMap(({ source, writes }) => (writes ? source : [])),
    ]);
    const hasData = hadData || volumes.length + paths.length > 0;
    if (!hasData && !isNew && !need) return undefined;
    const about = {
      name: stack.name,
      volumes: [...new Set(volumes)],
      file: stack.source?.files[0],
      images: Object.fromEntries(stack.services.map(({ name, task }) => [name, task.container.image])),
    };
    const question = { paths, nodeIds, about, hasData };
    if (last && Math.abs(nowMs - last.atMs) < FRESH_MS && sameContent(question, last.question)) return last.survey;
    const survey = { ...(await inventory.survey(paths, about, hasData ? Infinity : BRIEF_WAIT_MS)), asked: paths };
    last = { question, survey, atMs: nowMs };
    return survey;
  };
}

/**
 * The volumes of the new services' images, which matter only if a node could not be asked. A manager that is told not to
 * read images takes them to have none, unless that node has the project's files, where Compose most likely ran it.
 */
async function volumesOfNewImages(parts: StepParts, stack: StackSpec, unheard: Node[]): Promise<Map<string, string[]>> {
  if (unheard.length === 0) return new Map();
  const added = new Set(await parts.loop.read((state) => newSoleServices(state, stack)));
  const services = stack.services.filter(({ name }) => added.has(`${stack.name}_${name}`));
  const found = await imageVolumesOf(parts, stack.name, services);
  if (!parts.registries.isOff || unheard.some(({ hostname }) => hostname === stack.source?.host)) return found;
  return new Map([...added].map((name) => [name, found.get(name) ?? []]));
}

/** Finds where the stack's data is, who else writes to it, and what Compose or an earlier cluster has left of it. */
export async function findData(parts: StepParts, stack: StackSpec): Promise<Preparation> {
  const { loop, surveyStack } = parts;
  const first = await surveyStack(stack);
  const imageVolumes = await volumesOfNewImages(parts, stack, first?.unheard ?? []);
  // Reading the images can take so long that the first answers are no longer fresh.
  const survey = imageVolumes.size > 0 ? await surveyStack(stack) : first;
  if (!survey) return { stack };
  const { unheard, writers, left, projects, asked: paths } = survey;
  return {
    stack,
    warnings: takeoverWarnings(stack, writers, left),
    consent: {
      risks: await loop.read((state) => [
        ...takeoverRisks(state, stack, left),
        ...otherComposeName(state, stack, projects),
      ]),
      unheard,
      imageVolumes,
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
