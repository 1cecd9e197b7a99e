// The doctor's checks of the programs that copy data. A program is checked only where something needs it.
import type { Finding } from '../../shared/protocol/doctor.ts';
import { isAtLeast } from '../../shared/protocol/gates.ts';
import { MEASURE } from '../../shared/protocol/staging.ts';
import { someNames } from '../../shared/util/text.ts';
import type { Node } from '../core/state/records.ts';
import type { State } from '../core/state/state.ts';
import { callNode } from '../dispatcher/call-node.ts';
import type { WorkerContext } from './run.ts';

/** What needs a node to copy data in passes, if anything does. Any node may be chosen for a standby that has none. */
export function needForCopies(state: State, { id }: Node): string | undefined {
  const services = [...state.volumes.tables.standby.values()]
    .filter(({ liveNodeId, nodeId = id }) => liveNodeId === id || nodeId === id)
    .map(({ service }) => service);
  return services.length > 0 ? `the standby of ${someNames(services)}` : undefined;
}

export async function copyFinding(
  parts: Pick<WorkerContext, 'loop' | 'dispatcher' | 'clock'>,
  node: Node,
  need: string,
  signal: AbortSignal,
): Promise<Finding> {
  const name = 'copies';
  const problemOf = (cause: string): string => `${cause}, so it can't copy data for ${need}`;
  if (!isAtLeast(node.agentVersion, MEASURE.since))
    return {
      name,
      problem: problemOf(`its agent is ${node.agentVersion}`),
      remedy: `upgrade it to ${MEASURE.since} or later`,
    };
  const { obstacle } = await callNode(parts, node, { call: MEASURE, params: { sources: [] }, signal });
  if (!obstacle) return { name };
  const remedy = obstacle.includes('rsync')
    ? 'sudo apt install rsync util-linux'
    : "run the agent as root on Docker's own host, with GNU tar and without userns-remap";
  return { name, problem: problemOf(obstacle), remedy };
}
