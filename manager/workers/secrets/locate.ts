import { type LocateRequest, type Location, SEES_FOLDER } from '../../../shared/api/secrets.ts';
import { Refusal } from '../../../shared/util/errors.ts';
import type { ApiParts } from '../../api/context.ts';
import { settledElsewhere } from '../../core/secrets/homes.ts';
import type { Node } from '../../core/state/records.ts';
import { callNode } from '../../dispatcher/call-node.ts';

const MAX_ASKED = 16;
const ANSWER_TIMEOUT_MS = 10_000;

/** Finds the node that a CLI runs on. Names and addresses repeat between machines, so they only say whom to ask. */
export async function locate(parts: ApiParts, request: LocateRequest): Promise<Location> {
  const { stack, hostname, whereabouts } = request;
  const addresses = new Set(request.addresses);
  const likeness = (node: Node): number => Number(node.hostname === hostname) + Number(addresses.has(node.address));
  const candidates = await parts.loop.read((state) => {
    // Of several agents on one host, the stack stays with the one that it has.
    const used = new Set([...state.servicesByStack.of(stack).values()].map(({ spec }) => spec.placement.projectNodeId));
    const rank = (node: Node): number => likeness(node) + (used.has(node.id) ? 2 : 0);
    return [...state.nodes.values()]
      .filter((node) => likeness(node) > 0)
      .sort((a, b) => rank(b) - rank(a) || (a.name < b.name ? -1 : 1))
      .slice(0, MAX_ASKED);
  });
  const ask = (node: Node): Promise<boolean | undefined> =>
    callNode(parts, node, {
      call: SEES_FOLDER,
      params: whereabouts,
      signal: AbortSignal.timeout(ANSWER_TIMEOUT_MS),
    }).catch((error: unknown) => {
      if (error instanceof Refusal) return undefined;
      throw error;
    });
  const answers = await Promise.all(candidates.map(ask));
  const node =
    candidates.find((_, index) => answers[index]) ??
    // Its agent is away or too old to ask, and a deploy from there must still mean what it meant before.
    candidates.find((candidate, index) => answers[index] === undefined && likeness(candidate) === 2);
  return {
    node: node ? { id: node.id, name: node.name } : null,
    elsewhere: await parts.loop.read((state) => settledElsewhere(state, stack, node?.id)),
  };
}
