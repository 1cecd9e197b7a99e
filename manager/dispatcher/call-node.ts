import type { Call } from '../../shared/protocol/call.ts';
import { isAtLeast } from '../../shared/protocol/gates.ts';
import { messageOf, Refusal } from '../../shared/util/errors.ts';
import type { ApiParts } from '../api/context.ts';
import type { Node } from '../core/state/records.ts';
import { NodeAway } from './streams.ts';

/** Refuses as `unavailable` if the node is away, and as `conflict` if its agent is too old or says no. */
export async function callNode<Params, Result>(
  { dispatcher }: Pick<ApiParts, 'dispatcher'>,
  node: Node,
  request: { call: Call<Params, Result>; params: Params; signal: AbortSignal },
): Promise<Result> {
  const { call, params, signal } = request;
  const streams = dispatcher.streamsOf(node.id);
  if (!streams) throw new Refusal('unavailable', `${node.name} is not connected`);
  if (!isAtLeast(node.agentVersion, call.since))
    throw new Refusal('conflict', `this needs agent ${call.since} on ${node.name}, which has ${node.agentVersion}`);
  try {
    return call.result.parse(await streams.call(call.name, params, signal));
  } catch (error) {
    const code = error instanceof NodeAway || signal.aborted ? 'unavailable' : 'conflict';
    throw new Refusal(code, `${node.name}: ${messageOf(error)}`);
  }
}
