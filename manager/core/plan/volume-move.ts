// Checks a volume move against the manager's own records, and works out which volumes and services it takes along. The
// move's stored steps are in ../commands/volumes/moves.ts.

import type { MoveRequest } from '../../../shared/api/volumes.ts';
import { isAnonymous, isVolumeName, shortVolumeName } from '../../../shared/model/storage.ts';
import { SINCE } from '../../../shared/protocol/gates.ts';
import { Refusal } from '../../../shared/util/errors.ts';
import { checkOneOffs, finishMove, type Move } from '../commands/volumes/moves.ts';
import { judgeOf } from '../scheduler/judge.ts';
import { offerTo } from '../scheduler/offers.ts';
import { findNode } from '../state/find.ts';
import { isAnswering, isPerNode, isWanted, mayStage, someOf } from '../state/queries.ts';
import { Random } from '../state/random.ts';
import type { Node } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { Transaction } from '../state/transaction.ts';
import type { StagedMove } from '../state/volumes.ts';
import { type DataSet, dataOutside, dataSetOf, servicesOf, sourcesOf } from '../storage/data-sets.ts';
import { hasVolume } from '../storage/inventory.ts';
import { allLocations, chooseLocation, isLive } from '../storage/locations.ts';
import { useOriginalHint, wayBackTo } from '../storage/messages.ts';
import { dataNamed, describe, storageOn } from '../storage/mounts.ts';
import { projectNodeIdOf } from '../storage/pinning.ts';
import { simulateUntilSettled } from './simulate.ts';

/** A move that has passed the checks, and has not begun. */
export type Proposal = Omit<Move, 'id' | 'actor'> & Pick<DataSet, 'readOnly'>;

function refuse(message: string): never {
  throw new Refusal('conflict', message);
}

/** Refuses if the volume is being moved, or the target has any volume of that name. A move never overwrites one. */
export function checkTarget(state: State, volume: string, to: Node): void {
  const { tables, setAsideByNode } = state.volumes;
  const aside = setAsideByNode.of(to.id).get(volume);
  const remove = `"berth volume rm ${volume} --node ${to.name}"`;
  if (tables.volumeMove.get(volume))
    refuse(`${volume} is being moved already; "berth volume move ${volume} --cancel" stops that`);
  // Only a folder's node can tell whether the user has removed its files.
  if (!isVolumeName(volume)) return;
  if (aside?.what === 'original')
    refuse(
      `${to.name} still has the original of ${volume} from an earlier move; to move today's data there, remove that first with ${remove}; or ${useOriginalHint(state, aside)}`,
    );
  if (aside) refuse(`${to.name} has yet to discard the unfinished copy of ${volume} from an earlier move`);
  if (hasVolume(state.volumes.inventories.get(to.id), volume))
    refuse(
      `${to.name} has a volume named ${volume} already, which a move never overwrites; if it is not needed, ${remove}`,
    );
}

/** Refuses a move after which a service would have data on both nodes, and could run on neither. */
export function checkComplete(state: State, volumes: string[], from: Node): void {
  const left = dataOutside(state, from.id, volumes);
  if (left)
    refuse(
      `${describe(dataNamed(left))} on ${from.name} would be left behind; if an update is adding it, try again when that has finished; if it is gone, "berth why" says what its service can do`,
    );
}

/** A set's sources for a dry run, which can't ask the node for their sizes. */
export function unmeasuredSources(state: State, set: DataSet): StagedMove['sources'] {
  return sourcesOf(set).map((source) => ({
    ...source,
    bytes: 0,
    isFile: storageOn(state, set.nodeId, dataNamed(source.name))?.isFile,
  }));
}

/** Makes the move as a dry run, and says why a service that uses the data could not run on the target. */
export function misfitOn(state: State, nowMs: number, set: DataSet, to: Node, isStaged: boolean): string | undefined {
  const tx = new Transaction(state, nowMs, new Random('plan'), true);
  const sources = unmeasuredSources(state, set);
  // As if the source were lost, so that the answer doesn't depend on its tasks' stopping.
  const staged: StagedMove = { kind: 'move', stagingId: 'plan', step: 'placing', sources, isSourceLost: true };
  const move = {
    id: 'plan',
    actor: 'plan',
    volumes: set.names,
    services: servicesOf(state, set),
    fromNodeId: set.nodeId,
    toNodeId: to.id,
  };
  return state.dryRun(() => {
    for (const volume of move.volumes)
      state.volumes.tables.volumeMove.put({ ...move, volume, staged: isStaged ? staged : undefined });
    simulateUntilSettled(tx);
    finishMove(tx, 'plan', { copiedBytes: 0, warnings: [] });
    simulateUntilSettled(tx);
    for (const { service: name, slot } of set.slots) {
      const service = state.services.get(name);
      if (!service) continue;
      if (isPerNode(service)) return `${name} is a global service, whose task on each node has that node's own volume`;
      const judge = judgeOf(state, service.spec);
      const task = state.slotTasks(name, slot).findLast(isWanted);
      const offer = offerTo(state, to, task);
      const isUnplaced = task?.nodeId === undefined && task?.unplacedAtMs !== undefined;
      const complaint = isUnplaced
        ? judge.allObjections(offer)[0]?.message
        : judge.firstObjectionMessage(offer, ['eligibility']);
      const needsProjectFolder = (projectNodeIdOf(state, service.spec) ?? to.id) !== to.id;
      const wayOut = needsProjectFolder
        ? "; give it the project's files as configs, which go to any node, and deploy first"
        : '';
      if (complaint && task?.nodeId !== to.id) return `${name} could not run on ${to.name}: ${complaint}${wayOut}`;
    }
    return undefined;
  });
}

/** The nodes that could take a copy, the likeliest first: those with the stack's other data, and then the least busy. */
export function targetsFor(
  state: State,
  { nodeId, slots }: Pick<DataSet, 'nodeId' | 'slots'>,
  preferred?: string,
): Node[] {
  const stacks = new Set(slots.map(({ service }) => state.services.get(service)?.stack));
  const hasStack = ({ id }: Node): boolean =>
    someOf(state.pins.byNode.of(id).values(), ({ service }) => stacks.has(state.services.get(service)?.stack));
  const rank = (node: Node): number =>
    (node.id === preferred ? 0 : hasStack(node) ? 1e6 : 2e6) + state.tasksByNode.of(node.id).size;
  return [...state.nodes.values()]
    .filter((node) => node.id !== nodeId && node.availability === 'active' && isAnswering(state, node.id))
    .sort((a, b) => rank(a) - rank(b) || (a.name < b.name ? -1 : 1));
}

/** Finds the node to move the volume from. Refuses if that is ambiguous, or the node has no live local copy. */
function sourceOf(state: State, volume: string, request: MoveRequest, to: Node): Node {
  const all = allLocations(state, true);
  if (isAnonymous(volume) && !all.some(({ name }) => name === volume))
    refuse(
      `${shortVolumeName(volume)} holds no task on its node: it has never been written to, or is one of several replicas'`,
    );
  const live = all.filter((location) => location.name !== volume || isLive(location));
  // Prefer a copy that is not on the target. If the target has one too, `checkTarget` then says so, which is more use
  // than asking which copy was meant.
  const elsewhere = live.filter((location) => location.name !== volume || location.nodeId !== to.id);
  const choices = request.from
    ? all
    : ([elsewhere, live].find((some) => some.some(({ name }) => name === volume)) ?? all);
  const location = chooseLocation(choices, volume, request.from, '--from');
  const back = wayBackTo(state, volume);
  const orBack = back ? `; ${back}` : '';
  if (location.nodeId === to.id && isLive(location)) refuse(`${volume} is on ${to.name} already`);
  if (location.nodeState === 'removed') refuse(`${volume} was on ${location.node}, which was removed${orBack}`);
  if (!isLive(location)) {
    const what = location.state === 'copy' ? 'an unfinished copy' : 'the original from an earlier move';
    refuse(`${location.node} has only ${what} of ${volume}${orBack}`);
  }
  if (location.state === 'missing')
    refuse(`${location.node} no longer has ${volume}${orBack || '; "berth why" says what its service can do'}`);
  if (!location.local) refuse(`${volume} is not on the disks of ${location.node}, so there is nothing to move`);
  const from = findNode(state, location.nodeId);
  if (!isAnswering(state, from.id)) refuse(`${from.name} is not answering${orBack}`);
  return from;
}

/**
 * Checks a requested move, and gives what it would move. It leaves the state as it was, so it can run as a read.
 * `obstacle` says why the nodes can't copy in passes, once they have been asked.
 */
export function proposeMove(
  state: State,
  nowMs: number,
  volume: string,
  request: MoveRequest,
  obstacle?: string,
): Proposal {
  const to = findNode(state, request.to);
  const from = sourceOf(state, volume, request, to);
  if (!isAnswering(state, to.id)) refuse(`${to.name} is not answering`);

  const found = dataSetOf(state, from.id, [volume], { to });
  const [unnamed] = found.unnamed;
  if (unnamed)
    refuse(
      `${unnamed.service} also writes to an anonymous volume at ${unnamed.target}, and moving that needs agent ${SINCE.storageFacts} on ${from.name}`,
    );
  const inventory = state.volumes.inventories.get(from.id);
  const set = {
    ...found,
    names: found.names.filter((name) => !isVolumeName(name) || inventory?.volumes.includes(name)),
  };
  const old = [from, to].find((node) => !mayStage(node));
  const whyNotStaged = old ? `${old.name} needs agent ${SINCE.staging}` : obstacle;
  const folder = set.names.find((name) => !isVolumeName(name));
  if (folder && whyNotStaged)
    refuse(`${describe(dataNamed(folder))} on ${from.name} has to move too, and can't be copied: ${whyNotStaged}`);
  for (const name of set.names) checkTarget(state, name, to);
  checkComplete(state, set.names, from);
  checkOneOffs(state, { volumes: set.names, fromNodeId: from.id });
  const misfit = misfitOn(state, nowMs, set, to, whyNotStaged === undefined);
  if (misfit) refuse(misfit);
  return {
    volumes: set.names,
    readOnly: set.readOnly,
    services: servicesOf(state, set),
    fromNodeId: from.id,
    toNodeId: to.id,
  };
}
