import type { MovedVolume, RestoreStatus } from '../../shared/api/restore.ts';
import { describeMoved } from '../../shared/api/restore-text.ts';
import { isAtLeast, SINCE } from '../../shared/protocol/gates.ts';
import type { Clock } from '../../shared/util/clock.ts';
import { byName } from '../../shared/util/text.ts';
import { pause } from '../../shared/util/wait.ts';
import {
  type Difference,
  hasUnknownContainer,
  isUnknownPosition,
  partedAtMs,
  taskIdIn,
} from '../core/commands/restore/history.ts';
import { confirmRestore, holdFor } from '../core/commands/restore/hold.ts';
import { followLaterMoves, holdersOf, type NodeSurvey, showsLaterMove } from '../core/commands/restore/later-moves.ts';
import { awaitNewerWriters } from '../core/commands/restore/newer-writers.ts';
import {
  awaitUnheardNodes,
  doubtUnwritten,
  mayHaveLeft,
  stopAwaiting,
  stopAwaitingFound,
  waitingFor,
} from '../core/commands/restore/unheard-nodes.ts';
import { baseOf, holdsRoom, isWanted, someOf } from '../core/state/queries.ts';
import { Random } from '../core/state/random.ts';
import type { Task } from '../core/state/records.ts';
import type { State } from '../core/state/state.ts';
import { Transaction } from '../core/state/transaction.ts';
import { pinsHolding } from '../core/storage/pinning.ts';
import { writtenKeys } from '../core/storage/writers.ts';
import type { Loop } from '../loop.ts';
import { type Delta, fullSet } from './assignments.ts';
import type { Hello, Session } from './session.ts';
import { isWorthSurveying, surveyVolumes } from './volume-survey.ts';

const RECHECK_MS = 200;

type NodeStatus = RestoreStatus['nodes'][number];

interface Parts {
  state: State;
  loop: Loop;
  clock: Clock;
}

/**
 * Corrects a node's differences for volumes that have moved. A task that won't start on the node is not `gone`, and a
 * container is not `newer` if its task is only waiting to be placed on that node.
 */
function withoutMoved(state: State): (node: NodeStatus) => NodeStatus {
  const starts = (name: string): boolean => {
    const task = state.tasks.get(taskIdIn(name));
    return !task || pinsHolding(state, task.spec, baseOf(task)).every(({ nodeId }) => nodeId === task.nodeId);
  };
  return (node) => {
    const stays = (name: string): boolean => {
      const task = state.tasks.get(taskIdIn(name));
      const pins = task && !task.nodeId ? pinsHolding(state, task.spec, baseOf(task)) : [];
      return pins.some(({ nodeName }) => nodeName === node.name);
    };
    return { ...node, gone: node.gone.filter(starts), newer: node.newer.filter((name) => !stays(name)) };
  };
}

/**
 * Holds the manager when its nodes may be ahead of its store, as after a restore. Until that is ruled out or the user
 * confirms, each node is sent only the tasks that it already has, since restarting an old task might make a second
 * writer.
 */
export class RestoreGuard {
  private readonly parts: Parts;
  private readonly sessions: ReadonlyMap<string, Session>;
  private readonly differences = new Map<string, Difference>();
  private readonly surveys = new Map<string, NodeSurvey>();
  /** The nodes that have been asked for their volumes and have not answered. */
  private readonly unsurveyed = new Set<string>();
  /** The nodes that this manager has welcomed. */
  private readonly welcomed = new Set<string>();
  /** The nodes whose hello and volumes this manager has checked. */
  private readonly checked = new Set<string>();
  /** The nodes that this manager has also sent their full set. */
  private readonly cleared = new Set<string>();

  constructor(parts: Parts, sessions: ReadonlyMap<string, Session>) {
    this.parts = parts;
    this.sessions = sessions;
  }

  /** Holds the manager if a node's hello shows that the node is ahead. Run this before the hello is recorded. */
  check(tx: Transaction, { nodeId, hello }: Session): void {
    const { state } = tx;
    const { epoch, position, containerNames = [] } = hello;
    const node = state.nodes.get(nodeId);
    if (!node) return;
    const hasLaterEpoch = epoch > state.cluster.epoch;
    // With no position, a node that has this epoch and was never welcomed here must have had it from another store.
    const knowsLaterStore = position
      ? isUnknownPosition(state, position, epoch)
      : epoch === state.cluster.epoch && !this.welcomed.has(nodeId);
    const isAhead =
      hasLaterEpoch ||
      knowsLaterStore ||
      (!this.cleared.has(nodeId) && hasUnknownContainer(state, node, containerNames));
    if (!hasLaterEpoch) this.welcomed.add(nodeId);
    if (isAhead) holdFor(tx, node, partedAtMs(state, position), epoch);
  }

  /**
   * An agent before 0.7.0 keeps no record of volume moves, so its volumes are checked before it is sent any task. Only
   * a move's target shows the move. So a node that has lost a task with data also waits until the others are checked.
   */
  async checkVolumes(session: Session): Promise<void> {
    const { state, clock } = this.parts;
    const { nodeId, hello } = session;
    const isSuspect = (): boolean =>
      !isAtLeast(hello.version, SINCE.volumeMarks) && !state.cluster.restored && !this.cleared.has(nodeId);
    if (isSuspect()) await this.lookForLaterMove(session);
    this.checked.add(nodeId);
    const held = new Set(hello.taskIds);
    const isLost = (task: Task): boolean =>
      isWanted(task) && !held.has(task.id) && writtenKeys(task.spec, baseOf(task)).length > 0;
    const mustWait = (): boolean =>
      someOf(state.tasksByNode.of(nodeId).values(), isLost) &&
      someOf(state.nodes.values(), ({ id, status }) => status === 'ready' && !this.checked.has(id));
    while (!session.isClosed && isSuspect() && mustWait()) await pause(clock, RECHECK_MS);
  }

  private async lookForLaterMove(session: Session): Promise<void> {
    const { state, clock, loop } = this.parts;
    const { nodeId, hello } = session;
    if (!isWorthSurveying(state, session)) return;
    const survey = await surveyVolumes(state, clock, session);
    await loop.submit((tx) => {
      const node = state.nodes.get(nodeId);
      const isAhead = survey?.volumes.some(
        (volume) => showsLaterMove(state, nodeId, volume) && holdersOf(state, volume.name).length > 0,
      );
      if (node && isAhead) holdFor(tx, node, partedAtMs(state, undefined), hello.epoch);
    });
  }

  /** Notes that a node is being sent its full set, and so is no longer suspected of being ahead. */
  clear(nodeId: string): void {
    const { state, loop } = this.parts;
    this.cleared.add(nodeId);
    if (!state.cluster.unheardNodeIds?.includes(nodeId)) return;
    loop.post((tx) => {
      const others = state.cluster.unheardNodeIds?.filter((id) => id !== nodeId) ?? [];
      state.clusters.put({ ...state.cluster, unheardNodeIds: others.length > 0 ? others : undefined });
      stopAwaiting(tx, nodeId, this.sessions.get(nodeId)?.hello.taskIds ?? [], others);
    });
  }

  /** Call this when a hold begins in a running manager. The nodes that already have their full set match the store. */
  begin(): void {
    const directed = [...this.sessions.values()].filter(({ hasFullSet }) => hasFullSet);
    for (const session of directed) {
      this.differences.set(session.nodeId, { newer: [], gone: [] });
      void this.survey(session);
    }
  }

  /** Call this when the hold has ended. */
  end(): void {
    for (const nodeId of this.differences.keys()) this.parts.state.setGoneTasks(nodeId, []);
    for (const found of [this.differences, this.surveys, this.unsurveyed]) found.clear();
  }

  /**
   * Compares a node with the store during a hold, and returns the set to send it. Undefined if the node's engine is
   * away, so that it can't say what it has.
   */
  compare(session: Session): Delta | undefined {
    const set = this.setFor(session.nodeId, session.hello);
    void this.survey(session);
    return set;
  }

  /** Asks the nodes for their volumes again. */
  async refresh(): Promise<void> {
    if (this.parts.state.cluster.restored)
      await Promise.all([...this.sessions.values()].map((each) => this.survey(each)));
  }

  /** What differs between the nodes and the store, and what confirming would do. */
  status(): RestoreStatus {
    const { state } = this.parts;
    if (!state.cluster.restored) return { backupTakenAt: null, nodes: [] };
    const backupTakenAt = new Date(state.cluster.restored.backupAtMs).toISOString();
    return this.dryRun((volumes) => {
      const waiting = waitingFor(state, this.unheard());
      const nodes = this.nodes().map(withoutMoved(state));
      return { backupTakenAt, nodes, volumes, ...(waiting.length > 0 && { waiting }) };
    });
  }

  /** Ends the hold. There is no actor if it ends by itself, because the nodes were found to match the store. */
  confirm(tx: Transaction, actor?: string): void {
    const { state } = tx;
    const { restored, epoch } = state.cluster;
    if (!restored) return;
    for (const moved of followLaterMoves(tx, this.surveys))
      tx.emit({ type: moved.isFollowed ? 'volume.followed' : 'volume.undecided', message: describeMoved(moved) });
    for (const [nodeId, { newer }] of this.differences) awaitNewerWriters(tx, nodeId, newer);
    const unheard = this.unheard();
    this.pinToUnheard(tx, actor !== undefined);
    state.clusters.put({
      ...state.cluster,
      epoch: Math.max(epoch, (restored.epochToPass ?? 0) + 1),
      unheardNodeIds: unheard.length > 0 ? unheard : undefined,
    });
    confirmRestore(tx, actor);
  }

  /** Asks a node for its volumes, and then ends the hold if nothing differs. */
  private async survey(session: Session): Promise<void> {
    const { state, clock, loop } = this.parts;
    const { nodeId } = session;
    if (isWorthSurveying(state, session)) {
      if (!this.surveys.has(nodeId)) this.unsurveyed.add(nodeId);
      const survey = await surveyVolumes(state, clock, session);
      if (!survey || !state.cluster.restored) return;
      this.surveys.set(nodeId, survey);
      this.unsurveyed.delete(nodeId);
    }
    loop.post((tx) => {
      if (this.isExact()) this.confirm(tx);
    });
  }

  /**
   * Whether every node that was up at the store's time has been heard, and has exactly the tasks and volumes expected.
   */
  private isExact(): boolean {
    const { restored } = this.parts.state.cluster;
    if (!restored || this.unsurveyed.size > 0) return false;
    const awaited = new Set(restored.nodeNames);
    const isSame = this.nodes().every(({ name, heard, newer, gone }) =>
      heard ? newer.length + gone.length === 0 : !awaited.has(name),
    );
    return isSame && this.dryRun((volumes) => volumes.length === 0);
  }

  private pinToUnheard(tx: Transaction, isByUser: boolean): void {
    const unheard = this.unheard();
    for (const nodeId of unheard) doubtUnwritten(tx, nodeId);
    stopAwaitingFound(tx);
    if (isByUser) awaitUnheardNodes(tx, this.differences, unheard);
  }

  private unheard(): string[] {
    return [...this.parts.state.nodes.keys()].filter((id) => !this.differences.has(id));
  }

  private nodes(): RestoreStatus['nodes'] {
    return [...this.parts.state.nodes.values()].sort(byName).map(({ id, name }) => {
      const { newer = [], gone = [] } = this.differences.get(id) ?? {};
      return { name, heard: this.differences.has(id), newer, gone };
    });
  }

  /** Follows the later volume moves and pins slots as confirming would, lets `view` see the result, and undoes it all. */
  private dryRun<Result>(view: (moved: MovedVolume[]) => Result): Result {
    const { state, clock } = this.parts;
    const tx = new Transaction(state, clock.nowMs(), new Random('plan'), true);
    return state.dryRun(() => {
      const moved = followLaterMoves(tx, this.surveys);
      this.pinToUnheard(tx, true);
      return view(moved);
    });
  }

  /** Records how a node differs, and returns a set that makes it neither start nor stop anything new. */
  private setFor(
    nodeId: string,
    { taskIds, containerNames = [], exitedTaskIds: exited = [], facts }: Hello,
  ): Delta | undefined {
    if (facts.fingerprint.engine?.reachable !== true) return undefined;
    const { state } = this.parts;
    const known = state.tasksByNode.of(nodeId);
    // Restarting such a container could start its service empty, so it counts as gone.
    const doubted = exited.filter((id) => {
      const task = known.get(id);
      return task && isWanted(task) && mayHaveLeft(state, task);
    });
    const held = new Set(taskIds.filter((id) => !doubted.includes(id)));
    const names = new Map(containerNames.map((name) => [taskIdIn(name), name]));
    const keep = taskIds.filter((id) => !known.has(id));
    const gone = [...known.values()].filter((task) => isWanted(task) && holdsRoom(task) && !held.has(task.id));
    this.differences.set(nodeId, {
      newer: keep.map((id) => names.get(id) ?? id).sort(),
      gone: gone.map(({ spec, slot, id }) => `${spec.service}.${slot}.${id}`).sort(),
      exited,
    });
    const goneIds = gone.map(({ id }) => id);
    state.setGoneTasks(nodeId, goneIds);
    const set = fullSet(state, nodeId);
    return { ...set, tasks: set.tasks.filter(({ id }) => held.has(id)), keep: [...keep, ...doubted] };
  }
}
