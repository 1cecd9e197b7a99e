// The doctor's checks of the programs that copy data. A program is checked only where something needs it.
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import type { Finding } from '../../../shared/protocol/doctor.ts';
import { isAtLeast } from '../../../shared/protocol/gates.ts';
import { MEASURE } from '../../../shared/protocol/staging.ts';
import { someNames } from '../../../shared/util/text.ts';
import { usesOf } from '../../core/snapshots/coverage.ts';
import type { Node, Service } from '../../core/state/records.ts';
import type { State } from '../../core/state/state.ts';
import { callNode } from '../../dispatcher/call-node.ts';
import type { WorkerContext } from '../run.ts';

/** What needs a node to copy data in passes, if anything does. Any node may be chosen for a standby that has none. */
export function needForCopies(state: State, { id }: Node): string | undefined {
  const services = [...state.volumes.tables.standby.values()]
    .filter(({ liveNodeId, nodeId = id }) => liveNodeId === id || nodeId === id)
    .map(({ service }) => service);
  if (services.length > 0) return `the standby of ${someNames(services)}`;
  const hasDataThere = (service: Service): boolean => usesOf(state, service).some(({ nodeId }) => nodeId === id);
  const names = [...state.pins.byNode.of(id).values()].map(({ service }) => service);
  names.push(...[...state.tasksByNode.of(id).values()].map(({ spec }) => spec.service));
  const users = state.snapshots.settings ? [...new Set(names)].flatMap((name) => state.services.get(name) ?? []) : [];
  const saved = users.filter(hasDataThere).map(({ name }) => name);
  return saved.length > 0 ? `the snapshots of ${someNames(saved)}` : undefined;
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

/** For a cluster that takes snapshots. A standby manager may have taken over from the one on which they were set up. */
export async function resticFinding(signal: AbortSignal): Promise<Finding> {
  const name = 'restic';
  const problem = "the manager's host has no working restic, so no snapshot is taken";
  return promisify(execFile)('restic', ['version'], { signal }).then(
    () => ({ name }),
    () => ({ name, problem, remedy: 'sudo apt install restic, on every manager' }),
  );
}
