// Finds the image that each service of a deploy runs now, or last ran. A deploy keeps that image unless it is told to
// pull, so that a tag that has moved doesn't upgrade a database by surprise.

import { fullName, referenceOf } from '../../../shared/model/image-reference.ts';
import type { ServiceSpec, StackSpec, TaskSpec } from '../../../shared/model/spec.ts';
import { type Current, type Found, pinnedImageOf } from '../../core/images/pinning.ts';
import { knownImages, type NodeReport, previousImage, writtenBy } from '../../core/images/previous.ts';
import { startedTasks } from '../../core/images/running.ts';
import { servicesWithData } from '../../core/images/uses.ts';
import type { Service } from '../../core/state/records.ts';
import type { State } from '../../core/state/state.ts';
import { MAX_ASKED_NODES, pinnedFrom, reportsFromNodes, runningImage } from '../images/nodes.ts';
import type { StepParts } from './prepare.ts';

/** One service of a deploy. */
export interface ServiceRequest {
  /** `STACK_SERVICE` */
  name: string;
  sent: ServiceSpec;
  deployed: Service | undefined;
  /** What the registry said of the image. */
  found: Found;
  /** The service gets the latest image whatever it has run, so its old one need not be found. */
  getsLatest: boolean;
}

/** By the name of a service in the file: what each node knows of its earlier containers and images. */
type NodeReports = Map<string, NodeReport[]>;

function hasSameName(one: TaskSpec, other: TaskSpec): boolean {
  return fullName(one.container.image) === fullName(other.container.image);
}

function digestOf(found: Found): string | undefined {
  return found instanceof Error ? undefined : found?.digest;
}

function hasRun(state: State, service: Service): boolean {
  return startedTasks(state, service, 1).length > 0 || servicesWithData(state).has(service.name);
}

/**
 * `update.from` counts too: it still runs while an update to another `image` is stuck, and the file may have gone back
 * to it.
 */
async function imageOfDeployed(
  parts: StepParts,
  { sent: { task }, found }: ServiceRequest,
  service: Service,
): Promise<Current | undefined> {
  const { logins } = parts;
  const { stack, spec, update } = service;
  const same = [spec, update?.from?.task].find((each) => each && hasSameName(each, task));
  const pinned = same && pinnedImageOf(same);
  if (pinned) return { pinned };
  if (same !== spec || task.container.image.includes('@')) return undefined;
  const isAlways = [spec, task].every(({ container }) => container.imageSource?.pullPolicy === 'always');
  const image = isAlways ? undefined : await runningImage(parts, service);
  if (image) return { pinned: await pinnedFrom(parts, { stack, task, logins, latest: digestOf(found) }, image) };
  return (await parts.loop.read((state) => hasRun(state, service)))
    ? { source: spec.container.imageSource }
    : undefined;
}

/**
 * Asks the nodes about those of a stack's services that are new to the cluster. Such a service may have run before:
 * under Compose, or until its stack was removed.
 */
export async function reportsOnNew(parts: StepParts, stack: StackSpec, added: ServiceSpec[]): Promise<NodeReports> {
  const queries = added
    .map(({ name, task }) => ({ name, image: task.container.image, data: writtenBy(task) }))
    .filter(({ image }) => referenceOf(image) !== undefined && !image.includes('@'));
  const stackData = stack.services.flatMap(({ task }) => writtenBy(task));
  // A large cluster is not surveyed only for the images of services that can have no data from an earlier run.
  const isSmall = await parts.loop.read((state) => state.nodes.size <= MAX_ASKED_NODES);
  const survey = queries.length > 0 ? await parts.surveyStack(stack, isSmall ? 'required' : undefined) : undefined;
  const reports = survey ? await reportsFromNodes(parts, { stack: stack.name, stackData, survey }, queries) : [];
  return new Map(queries.map(({ name }, index) => [name, reports[index] ?? []]));
}

async function imagesOfNew(
  parts: StepParts,
  stack: StackSpec,
  requests: ServiceRequest[],
  reports: NodeReports,
): Promise<(Current | undefined)[]> {
  const known = await parts.loop.read((state) =>
    knownImages(
      state,
      requests.map(({ sent }) => sent.task.container.image),
    ),
  );
  const finding = requests.map(async ({ name: service, sent: { name, task }, found }) => {
    // The manager deletes the shipped image of a removed service that left no data.
    const usable = (known.get(fullName(task.container.image)) ?? []).filter(
      ({ pinned, removedAtMs }) => !removedAtMs || (pinned.shipped ?? []).every(({ id }) => parts.imageStore.has(id)),
    );
    const about = { stack: stack.name, service, task, logins: parts.logins, latest: digestOf(found) };
    const previous = previousImage(about, usable, reports.get(name) ?? [], about.latest);
    if (!previous?.onNode) return previous;
    return { node: previous.onNode.node, pinned: await pinnedFrom(parts, about, previous.onNode.image) };
  });
  return Promise.all(finding);
}

/** By service: the image that it runs or ran under the name that the file gives, if any. */
export async function currentImages(
  parts: StepParts,
  stack: StackSpec,
  requests: ServiceRequest[],
  reports: NodeReports,
): Promise<Map<string, Current | undefined>> {
  const added = requests.filter(({ getsLatest, sent }) => !getsLatest && reports.has(sent.name));
  const [previous, running] = await Promise.all([
    imagesOfNew(parts, stack, added, reports),
    Promise.all(requests.map((request) => request.deployed && imageOfDeployed(parts, request, request.deployed))),
  ]);
  return new Map([
    ...requests.map(({ name }, index) => [name, running[index]] as const),
    ...added.map(({ name }, index) => [name, previous[index]] as const),
  ]);
}
