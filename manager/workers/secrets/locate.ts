import { type LocateRequest, type Location, SEES_FOLDER } from '../../../shared/api/secrets.ts';
import { Refusal } from '../../../shared/util/errors.ts';
import { hostPathsOf, projectFoldersOf, servicesHomedElsewhere } from '../../core/secrets/homes.ts';
import type { Node } from '../../core/state/records.ts';
import { callNode } from '../../dispatcher/call-node.ts';
import type { WorkerContext } from '../run.ts';

const MAX_ASKED = 16;
const ANSWER_TIMEOUT_MS = 10_000;

/**
 * Finds the node that a CLI runs on, so that its relative binds can be used in place. Host names and addresses repeat
 * between machines, so they only pick the candidates: the node is the one whose agent sees the CLI's folder.
 */
export async function locate(
  parts: Pick<WorkerContext, 'loop' | 'dispatcher'>,
  request: LocateRequest,
): Promise<Location> {
  const { stack, hostname, whereabouts: folder } = request;
  const addresses = new Set(request.addresses);
  const likeness = (node: Node): number => Number(node.hostname === hostname) + Number(addresses.has(node.address));
  const candidates = await parts.loop.read((state) => {
    // With several agents on one host, the node that the stack already uses comes first.
    const used = new Set([...state.servicesByStack.of(stack).values()].map(({ spec }) => spec.placement.projectNodeId));
    const rank = (node: Node): number => likeness(node) + (used.has(node.id) ? 2 : 0);
    return [...state.nodes.values()]
      .filter((node) => folder.system !== '' && likeness(node) > 0)
      .sort((a, b) => rank(b) - rank(a) || (a.name < b.name ? -1 : 1))
      .slice(0, MAX_ASKED);
  });
  const ask = (node: Node): Promise<boolean | undefined> =>
    callNode(parts, node, {
      call: SEES_FOLDER,
      params: folder,
      signal: AbortSignal.timeout(ANSWER_TIMEOUT_MS),
    }).catch((error: unknown) => {
      if (error instanceof Refusal) return undefined;
      throw error;
    });
  const answers = await Promise.all(candidates.map(ask));
  const node =
    candidates.find((_, index) => answers[index]) ??
    // An agent that is away or too old can't be asked. If both its name and address match, it is taken to be the node,
    // so that a deploy from there doesn't change meaning.
    candidates.find((candidate, index) => answers[index] === undefined && likeness(candidate) === 2);
  return {
    node: node ? { id: node.id, name: node.name } : null,
    elsewhere: await parts.loop.read((state) => servicesHomedElsewhere(state, stack, node?.id)),
    folders: await parts.loop.read((state) => projectFoldersOf(state, stack)),
    hostPaths: await parts.loop.read((state) => hostPathsOf(state, stack)),
  };
}
