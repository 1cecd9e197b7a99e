import type { Call } from '../../shared/protocol/call.ts';
import { isAtLeast } from '../../shared/protocol/gates.ts';
import { messageOf, Refusal } from '../../shared/util/errors.ts';
import type { Node } from '../core/state/records.ts';
import type { Dispatcher } from './dispatcher.ts';
import { NodeAway } from './streams.ts';

/**
 * Makes a call to a node's agent. It is refused as `unavailable` if the node is away, and as `conflict` if the agent is
 * too old or answers with an error.
 */
export async function callNode<Params, Result>(
  { dispatcher }: { dispatcher: Pick<Dispatcher, 'streamsOf'> },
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
