// Asks nodes which images their Docker engines run, and have run.

import type { RegistryLogins } from '../../../shared/model/image.ts';
import type { TaskSpec } from '../../../shared/model/spec.ts';
import { isAtLeast, SINCE } from '../../../shared/protocol/gates.ts';
import {
  FIND_PREVIOUS_IMAGES,
  INSPECT_IMAGE,
  type NodeImage,
  type ServiceQuery,
} from '../../../shared/protocol/images.ts';
import type { NodeReport } from '../../core/images/previous.ts';
import { startedTasks } from '../../core/images/running.ts';
import type { PinnedImage } from '../../core/state/images.ts';
import type { Node, Service } from '../../core/state/records.ts';
import type { State } from '../../core/state/state.ts';
import { volumesIn } from '../../core/storage/inventory.ts';
import { callNode } from '../../dispatcher/call-node.ts';
import type { Survey } from '../inventory.ts';
import { NoSuchImage } from '../registry/index.ts';
import type { WorkerContext } from '../run.ts';
import type { RegistryLookUp } from './look-up.ts';

const ANSWER_TIMEOUT_MS = 5000;
/** In a larger cluster, only the nodes that have a stack's data are asked for its earlier containers. */
export const MAX_ASKED_NODES = 100;
/** Only this many of a service's containers are inspected. */
const MAX_ASKED_TASKS = 20;

type Parts = Pick<WorkerContext, 'loop' | 'dispatcher'>;

export function canInspectImages({ agentVersion, fingerprint }: Node): boolean {
  return fingerprint.engine !== undefined && isAtLeast(agentVersion, SINCE.nodeImages);
}

/** Undefined if the node lacks the image, or can't be asked. */
export async function inspectOn(
  parts: Parts,
  node: Node | undefined,
  params: { image: string; containerId?: string | undefined },
): Promise<NodeImage | undefined> {
  if (!node || !canInspectImages(node)) return undefined;
  const signal = AbortSignal.timeout(ANSWER_TIMEOUT_MS);
  return (await callNode(parts, node, { call: INSPECT_IMAGE, params, signal }).catch(() => undefined))?.found;
}

/** The image that a service's containers run. Undefined unless all that were inspected run the same one. */
export async function runningImage(parts: Parts, service: Service): Promise<NodeImage | undefined> {
  const { image } = service.spec.container;
  const containers = await parts.loop.read((state) =>
    startedTasks(state, service, MAX_ASKED_TASKS)
      .filter(({ status }) => status.containerId)
      .map(({ nodeId, status: { containerId } }) => ({ node: state.nodes.get(nodeId), containerId })),
  );
  const answers = await Promise.all(
    containers.map(({ node, containerId }) => inspectOn(parts, node, { image, containerId })),
  );
  const [first] = answers;
  const isSame = (other: NodeImage | undefined): boolean =>
    other?.id === first?.id || Boolean(other?.digests.some((digest) => first?.digests.includes(digest)));
  return answers.every(isSame) ? first : undefined;
}

/**
 * Pins an image that one node has, so that other nodes can get it: by digest if the registry has it, and otherwise as
 * an image that is shipped through the manager.
 */
export async function pinnedFrom(
  { registries }: { registries: Pick<RegistryLookUp, 'confirm'> },
  {
    stack,
    task,
    logins,
    latest,
  }: { stack: string; task: TaskSpec; logins?: RegistryLogins; latest?: string | undefined },
  { id, platform, digests }: NodeImage,
): Promise<PinnedImage> {
  const shipped = { shipped: [{ id, platform }] };
  if (task.container.imageSource?.pullPolicy === 'never') return shipped;
  // With Docker's containerd store an image's id is its digest. Once the tag has moved, only the id still tells it.
  const digest = digests.find((each) => each === latest) ?? digests[0] ?? id;
  const found = await registries.confirm(stack, `${task.container.image}@${digest}`, logins);
  if (found && !(found instanceof Error)) return found;
  return found instanceof NoSuchImage || digests.length === 0 ? shipped : { digest };
}

/** The volumes and folders on a node that aren't empty, and whether the stack's Compose project made a volume there. */
function dataOn(
  state: State,
  node: Node,
  stack: string,
  folders: string[],
): { names: Set<string>; hasProject: boolean } {
  const inventory = state.volumes.inventories.get(node.id);
  const volumes = inventory ? volumesIn(inventory) : [];
  return {
    names: new Set([...volumes.filter(({ isEmpty }) => !isEmpty).map(({ name }) => name), ...folders]),
    hasProject: volumes.some((volume) => volume.stack === stack),
  };
}

/**
 * For each service, what the nodes know of its earlier containers and images. `stackData` names every volume and path
 * that the stack writes to.
 */
export async function reportsFromNodes(
  parts: Parts,
  { stack, stackData, survey }: { stack: string; stackData: string[]; survey: Survey },
  services: ServiceQuery[],
): Promise<NodeReport[][]> {
  const paths = [...new Set(stackData.filter((name) => name.startsWith('/')))];
  const nodes = await parts.loop.read((state) =>
    [...state.nodes.values()].flatMap((node) => {
      const folders = paths.filter((path) => survey.paths.get(node.id)?.get(path)?.state === 'directory');
      const { names, hasProject } = dataOn(state, node, stack, folders);
      const anonymous = survey.left.flatMap((left) => (left.node.id === node.id ? left.service : []));
      const hasRun = survey.projects.some((project) => project.node.id === node.id && project.name === stack);
      const hasStack = hasProject || hasRun || anonymous.length > 0 || stackData.some((name) => names.has(name));
      return hasStack || state.nodes.size <= MAX_ASKED_NODES ? [{ node, names, anonymous, hasStack }] : [];
    }),
  );
  const request = { call: FIND_PREVIOUS_IMAGES, params: { stack, services } };
  const answers = await Promise.all(
    nodes.map(({ node }) =>
      canInspectImages(node)
        ? callNode(parts, node, { ...request, signal: AbortSignal.timeout(ANSWER_TIMEOUT_MS) }).catch(() => undefined)
        : undefined,
    ),
  );
  return services.map(({ name: service, data }, index) =>
    nodes.map(({ node, names, anonymous, hasStack }, at) => ({
      node: node.name,
      holds:
        data.some((name) => names.has(name)) || anonymous.includes(`${stack}_${service}`)
          ? 'service'
          : hasStack
            ? 'stack'
            : undefined,
      images: answers[at]?.[index],
    })),
  );
}
