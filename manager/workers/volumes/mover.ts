import type { MoveRequest, MoveView } from '../../../shared/api/volumes.ts';
import { isVolumeName } from '../../../shared/model/storage.ts';
import { isAtLeast, SINCE } from '../../../shared/protocol/gates.ts';
import { MARK_FOLDER, MEASURE, OPEN_STAGING } from '../../../shared/protocol/staging.ts';
import { DISCARD_COPY, FIND_CHANGED_COPIES, MARK_VOLUME } from '../../../shared/protocol/volumes.ts';
import { messageOf, Refusal } from '../../../shared/util/errors.ts';
import { formatDuration } from '../../../shared/util/quantity.ts';
import { pause, withDeadline } from '../../../shared/util/wait.ts';
import {
  beginMove,
  findMove,
  finishMove,
  type Move,
  movesUnderWay,
  moveView,
  releaseHeld,
  undoMove,
} from '../../core/commands/volumes/moves.ts';
import { type Findings, markedOriginals, useOriginal } from '../../core/commands/volumes/originals.ts';
import { checkComplete, checkTarget, type Proposal, proposeMove } from '../../core/plan/volume-move.ts';
import { findNode, nodeNameOf } from '../../core/state/find.ts';
import { isAnswering, mayStage, someOf } from '../../core/state/queries.ts';
import type { Change, Node } from '../../core/state/records.ts';
import type { State } from '../../core/state/state.ts';
import type { Transaction } from '../../core/state/transaction.ts';
import { type StagedMove, stopsTasks } from '../../core/state/volumes.ts';
import { sourcesOf } from '../../core/storage/data-sets.ts';
import { noteMarkSent, pendingMarks } from '../../core/storage/marks.ts';
import { fullVolumeName, usersOf } from '../../core/storage/repinning.ts';
import { callNode } from '../../dispatcher/call-node.ts';
import type { InventoryWorker } from '../inventory.ts';
import { runWorker, type WorkerContext } from '../run.ts';
import { type CopyProgress, type CopyState, checkBothEnds, copyVolumes, endCopy, inspectCopy } from './copy.ts';
import type { Leases } from './leases.ts';
import { carryOutStaged, Hopeless, keepImagesOfMoves } from './staged-move.ts';
import { newAreaId, type Staging } from './staging.ts';

const POLL_MS = 100;
const RETRY_MS = 1000;
/** A move is undone after this many attempts that a node refused. */
const MAX_FAILURES = 3;
/** It is also undone after this many attempts in all, which counts lost connections too. */
const MAX_ATTEMPTS = 20;
/**
 * How long the target may be silent, with the volume's services stopped, before the move is undone. The source has no
 * such limit, since without it the services can't run anyway.
 */
const TARGET_SILENCE_MS = 300_000;
/** A failover with a last pass is undone sooner when either node is silent, since it may have to go on without one. */
const FAILOVER_SILENCE_MS = 10_000;
const CLEAN_UP_TIMEOUT_MS = 50_000;
const CLEAN_UP_RETRY_MS = 30_000;

type Parts = WorkerContext & { inventory: InventoryWorker; staging: Staging; leases: Leases };

/** A move that this manager is carrying out. Its progress is not stored. */
interface RunningMove {
  ended: AbortController;
  progress: CopyProgress;
}

function newRun(): RunningMove {
  return { ended: new AbortController(), progress: { state: 'stopping', copiedBytes: 0, reason: null, warnings: [] } };
}

/** Stores a move that `prepare` gave. Either node may have changed, or been removed, while they were being asked. */
export function beginPrepared(tx: Transaction, move: Omit<Move, 'id' | 'actor'>, actor: string): MoveView {
  const from = findNode(tx.state, move.fromNodeId);
  const to = findNode(tx.state, move.toNodeId);
  if (move.staged?.kind !== 'failover') {
    for (const each of move.volumes) checkTarget(tx.state, each, to);
    checkComplete(tx.state, move.volumes, from);
  }
  return beginMove(tx, { ...move, id: tx.random.id(), actor });
}

/**
 * Moves volumes between nodes. It carries out every move that the state has, including those from before a restart. It
 * also cleans up after moves: nodes mark which copy is the live one, discard unfinished copies, and let go of images.
 */
export class VolumeMover {
  private readonly parts: Parts;
  private readonly running = new Map<string, RunningMove>();
  /** By id, the snapshots that `whileStopped` is running. */
  private readonly ofSnapshots = new Map<string, RunningMove>();
  /** The nodes whose clean-up failed, and is waiting to be tried again. */
  private readonly retrying = new Set<string>();
  /** Aborted while the mover may do nothing. */
  private active = AbortSignal.abort();

  constructor(parts: Parts) {
    this.parts = parts;
    const { loop, dispatcher } = parts;
    dispatcher.onConnect((nodeId) => void this.cleanUp(nodeId));
    runWorker(parts, (signal) => {
      this.active = signal;
      const stopListening = loop.listen((changes) => this.noteChanges(changes));
      signal.addEventListener('abort', () => {
        stopListening();
        this.startAndStopMoves();
      });
      void loop.read((state) => {
        this.startAndStopMoves();
        for (const nodeId of state.nodes.keys()) if (dispatcher.streamsOf(nodeId)) void this.cleanUp(nodeId);
      });
    });
  }

  /** `berth volume move`. It checks both nodes first, so that a move that can't work stops no service. */
  async begin(volume: string, request: MoveRequest, actor: string, isForced = false): Promise<MoveView> {
    const { loop, inventory } = this.parts;
    const name = await loop.read((state) => fullVolumeName(state, volume));
    if (request.useOriginal) {
      // The original must still be there, with its files.
      const unheard = await inventory.refreshAll();
      const found = await this.checkOriginals(name, request.to, unheard);
      return loop.submit((tx) => useOriginal(tx, name, request, actor, { ...found, unheard, isForced }));
    }
    const sameMove = await loop.read((state) => {
      const [to, move] = [findNode(state, request.to), state.volumes.tables.volumeMove.get(name)];
      const isSame =
        move?.toNodeId === to.id && (!request.from || findNode(state, request.from).id === move.fromNodeId);
      return isSame && this.viewOf(state, move.id);
    });
    if (sameMove) return sameMove;
    await inventory.refreshAll();
    const { warnings, move } = await this.prepare(name, request);
    return loop.submit((tx) => ({ ...beginPrepared(tx, move, actor), warnings }));
  }

  /** Checks a move with both of its nodes, and gives what `beginPrepared` stores. */
  async prepare(name: string, request: MoveRequest): Promise<{ move: Omit<Move, 'id' | 'actor'>; warnings: string[] }> {
    const { loop, staging, stopping } = this.parts;
    await this.discardCopies(await loop.read((state) => findNode(state, request.to).id));
    const propose = (obstacle?: string): Promise<Proposal & { from: Node; to: Node }> =>
      loop.read((state, nowMs) => {
        const proposal = proposeMove(state, nowMs, name, request, obstacle);
        return { ...proposal, from: findNode(state, proposal.fromNodeId), to: findNode(state, proposal.toNodeId) };
      });
    const { from, to, readOnly, ...move } = await propose();
    const obstacleOn = async (node: Node): Promise<string | undefined> => {
      const { obstacle } = await staging.ask(node, MEASURE, { sources: [] }, stopping);
      return obstacle && `on ${node.name}, ${obstacle}`;
    };
    const obstacle = [from, to].every(mayStage) ? ((await obstacleOn(from)) ?? (await obstacleOn(to))) : undefined;
    if (obstacle) await propose(obstacle);
    const { method, warnings } = await checkBothEnds(
      this.parts,
      { volumes: move.volumes.filter(isVolumeName), from, to },
      'running',
    );
    if (obstacle && method === 'files') warnings.push(`${obstacle}, so the services are stopped for the whole copy`);
    if (obstacle || ![from, to].every(mayStage)) return { move, warnings: [...new Set(warnings)] };

    const sources = await staging.measure(from, sourcesOf({ names: move.volumes, readOnly }), stopping);
    const shared = sources.find(({ foreignWriters }) => foreignWriters);
    if (shared)
      throw new Refusal(
        'conflict',
        `the running container ${shared.foreignWriters?.[0]} on ${from.name}, which is not Berth's to stop, uses ${shared.name}`,
      );
    // The area is opened only for its checks, of the room and of files that are in the way.
    await staging.withArea([to], (stagingId) =>
      staging.ask(to, OPEN_STAGING, { stagingId, sources, replaces: 'nothing' }, stopping),
    );
    return {
      move: { ...move, staged: { kind: 'move', stagingId: newAreaId(), step: 'copying', sources } },
      warnings: [],
    };
  }

  /**
   * Runs `work` with the services of some data stopped, for a snapshot with `method: stop`. They start again when it
   * ends, or when the next manager starts.
   */
  async whileStopped<Result>(
    held: Pick<Move, 'volumes' | 'services' | 'actor'> & { nodeId: string },
    work: (signal: AbortSignal) => Promise<Result>,
  ): Promise<Result> {
    const { loop } = this.parts;
    const { nodeId, ...rest } = held;
    const id = newAreaId();
    const staged: StagedMove = { kind: 'snapshot', stagingId: id, step: 'stopping', sources: [] };
    const run = newRun();
    this.ofSnapshots.set(id, run);
    try {
      await loop.submit((tx) => beginMove(tx, { ...rest, id, fromNodeId: nodeId, toNodeId: nodeId, staged }));
      await this.whenReady(id, run.progress, run.ended.signal);
      return await work(run.ended.signal);
    } finally {
      this.ofSnapshots.delete(id);
      await loop.submit((tx) => releaseHeld(tx, id));
    }
  }

  viewOf(state: State, id: string): MoveView {
    const move = findMove(state, id);
    const view = move
      ? { ...moveView(state, move), ...this.running.get(id)?.progress }
      : state.volumes.tables.endedMove.get(id)?.view;
    if (!view) throw new Refusal('not-found', `there is no move ${id}`);
    return view;
  }

  /** Has a node remove the unfinished copies that no move is working on. A finished copy is kept, as superseded. */
  private async discardCopies(nodeId: string): Promise<void> {
    const { loop } = this.parts;
    const { node, copies } = await loop.read((state) => ({
      node: state.nodes.get(nodeId),
      copies: [...state.volumes.setAsideByNode.of(nodeId).values()].filter(({ copyId }) => !findMove(state, copyId)),
    }));
    for (const { volume, copyId, predatesRestore } of copies) {
      if (!node || copyId === undefined) continue;
      const params = { volume, copyId };
      const inspect = (): Promise<CopyState> =>
        this.withCleanUpDeadline((signal) => inspectCopy(this.parts, node, params, signal));
      let copy = await inspect();
      // An agent without marks knows "unfinished" only from its data directory, which may have been restored too. The
      // copy could be live, so it is kept and stays listed as a copy.
      if (copy.state === 'unfinished' && predatesRestore && !isAtLeast(node.agentVersion, SINCE.volumeMarks)) continue;
      if (copy.state !== 'finished') {
        try {
          await this.withCleanUpDeadline((signal) =>
            callNode(this.parts, node, { call: DISCARD_COPY, params, signal }),
          );
        } catch (error) {
          copy = await inspect();
          if (copy.state !== 'finished') throw error;
        }
      }
      this.active.throwIfAborted();
      await loop.submit((tx) => endCopy(tx, node, params, copy));
    }
  }

  private withCleanUpDeadline<Result>(work: (signal: AbortSignal) => Promise<Result>): Promise<Result> {
    return withDeadline(this.parts.clock, CLEAN_UP_TIMEOUT_MS, (late) => work(AbortSignal.any([this.active, late])));
  }

  /** Empty if the node is not answering, which `useOriginal` refuses, or if its agent is too old to tell. */
  private async checkOriginals(volume: string, nodeName: string, unheard: Node[]): Promise<Findings> {
    const { node, copies } = await this.parts.loop.read((state) => {
      const found = findNode(state, nodeName);
      const isHeard = isAnswering(state, found.id) && !unheard.some(({ id }) => id === found.id);
      return { node: found, copies: isHeard ? markedOriginals(state, volume, found.id) : [] };
    });
    if (copies.length === 0 || !isAtLeast(node.agentVersion, FIND_CHANGED_COPIES.since)) return {};
    return this.withCleanUpDeadline((signal) =>
      callNode(this.parts, node, { call: FIND_CHANGED_COPIES, params: { copies }, signal }),
    );
  }

  private async sendMarks(nodeId: string): Promise<void> {
    const { loop } = this.parts;
    const { node, records } = await loop.read((state) => ({
      node: state.nodes.get(nodeId),
      records: pendingMarks(state, nodeId),
    }));
    for (const record of records) {
      if (!node) return;
      const { volume, mark } = record;
      await this.withCleanUpDeadline((signal) =>
        isVolumeName(volume)
          ? callNode(this.parts, node, { call: MARK_VOLUME, params: { volume, mark }, signal })
          : callNode(this.parts, node, { call: MARK_FOLDER, params: { name: volume, mark }, signal }),
      );
      await loop.submit((tx) => noteMarkSent(tx, record));
    }
  }

  /** Lets a node remove the images that it fetched for moves which have ended, however they ended. */
  private releaseImages(nodeId: string): void {
    const { nodes, volumes } = this.parts.state;
    const node = nodes.get(nodeId);
    if (node && someOf(volumes.tables.endedMove.values(), ({ view }) => view.kind === 'move' && view.to === node.name))
      keepImagesOfMoves(this.parts, node, this.active).catch(() => undefined);
  }

  private async cleanUp(nodeId: string): Promise<void> {
    const { state, dispatcher, log, clock, stopping } = this.parts;
    if (this.active.aborted) return;
    this.releaseImages(nodeId);
    if (state.volumes.setAsideByNode.of(nodeId).size + pendingMarks(state, nodeId).length === 0) return;
    try {
      await this.sendMarks(nodeId);
      await this.discardCopies(nodeId);
    } catch (error) {
      if (this.active.aborted || this.retrying.has(nodeId) || !dispatcher.streamsOf(nodeId)) return;
      log.warn(
        {},
        `can't clean up on ${nodeNameOf(state, nodeId)} after a volume move, and will try again: ${messageOf(error)}`,
      );
      this.retrying.add(nodeId);
      await pause(clock, CLEAN_UP_RETRY_MS, stopping);
      this.retrying.delete(nodeId);
      void this.cleanUp(nodeId);
    }
  }

  private noteChanges(changes: Change[]): void {
    if (changes.some(({ kind }) => kind === 'volumeMove')) this.startAndStopMoves();
    const nodeIds = new Set<string>();
    for (const { kind, before, after } of changes) {
      if (kind === 'volumeMove' && before && !after) nodeIds.add(before.toNodeId);
      if (kind === 'setAside' && after?.what === 'copy') nodeIds.add(after.nodeId);
      if (kind === 'volumeMark' && after?.isPending) nodeIds.add(after.nodeId);
    }
    for (const nodeId of nodeIds) void this.cleanUp(nodeId);
  }

  private startAndStopMoves(): void {
    const underWay = this.active.aborted ? [] : movesUnderWay(this.parts.state);
    const moves = new Map(underWay.map((move) => [move.id, move]));
    for (const [id, { ended }] of this.running) {
      if (moves.has(id)) continue;
      ended.abort();
      this.running.delete(id);
    }
    for (const move of moves.values()) {
      if (this.running.has(move.id)) continue;
      const run = this.ofSnapshots.get(move.id) ?? newRun();
      const { state, reason } = moveView(this.parts.state, move);
      Object.assign(run.progress, { state, reason });
      this.running.set(move.id, run);
      if (move.staged?.kind !== 'snapshot') void this.carryOut(move.id, run);
      else if (!this.ofSnapshots.has(move.id)) this.parts.loop.post((tx) => releaseHeld(tx, move.id));
    }
  }

  private async carryOut(id: string, { ended: { signal }, progress }: RunningMove): Promise<void> {
    const { loop, log, staging } = this.parts;
    const whenReady = (): Promise<{ from: Node; to: Node }> => this.whenReady(id, progress, signal);
    for (let attempts = 1, failures = 0; !signal.aborted; attempts++) {
      try {
        const move = await loop.read((state) => findMove(state, id));
        if (!move) return;
        const { staged, volumes } = move;
        if (staged) return await carryOutStaged(this.parts, { move: { ...move, staged }, progress, signal, whenReady });
        const parts = { ...this.parts, transfers: staging.transfers };
        await copyVolumes(parts, { ...(await whenReady()), volumes, copyId: id }, progress, signal);
        const { copiedBytes, warnings } = progress;
        await loop.submit((tx) => finishMove(tx, id, { copiedBytes, warnings }));
      } catch (error) {
        if (signal.aborted) return;
        const cause = messageOf(error);
        log.warn({ move: id }, `a try at moving a volume failed: ${cause}`);
        if (!(error instanceof Refusal && error.code === 'unavailable')) failures++;
        Object.assign(progress, { state: 'waiting', reason: `${cause}; trying again` });
        if (error instanceof Hopeless || failures >= MAX_FAILURES || attempts >= MAX_ATTEMPTS)
          loop.post((tx) => void undoMove(tx, id, cause));
        await pause(this.parts.clock, RETRY_MS, this.parts.stopping);
      }
    }
  }

  /**
   * Waits until the nodes that the move needs are answering, and until the tasks that it stops have stopped. Throws if the
   * move ends first.
   */
  private async whenReady(id: string, progress: CopyProgress, signal: AbortSignal): Promise<{ from: Node; to: Node }> {
    const { loop, dispatcher, clock, stopping } = this.parts;
    let seenAtMs = clock.monotonicMs();
    for (; ; await pause(clock, POLL_MS, stopping)) {
      signal.throwIfAborted();
      stopping.throwIfAborted();
      const nodes = await loop.read((state) => {
        const move = findMove(state, id);
        if (!move) throw new Refusal('unavailable', 'the move has ended');
        const { staged, volumes } = move;
        const to = findNode(state, move.toNodeId);
        const from = state.nodes.get(move.fromNodeId) ?? to;
        const isThere = (node: Node): boolean =>
          isAnswering(state, node.id) && dispatcher.streamsOf(node.id) !== undefined;
        // A source that is taken for lost is still given the time to stop its tasks, if it answers.
        const needsSource = staged?.step !== 'placing' && (!staged?.isSourceLost || isThere(from));
        const needed = needsSource ? [to, from] : [to];
        const away = needed.find((node) => !isThere(node));
        const hasLastPass = staged?.kind === 'failover' && !staged.isSourceLost && staged.step !== 'placing';
        // Without the node that has the data, the services can't run anyway.
        if (!away || (away.id === move.fromNodeId && !hasLastPass && staged?.kind !== 'snapshot'))
          seenAtMs = clock.monotonicMs();
        const limitMs = hasLastPass ? FAILOVER_SILENCE_MS : TARGET_SILENCE_MS;
        if (away && clock.monotonicMs() - seenAtMs > limitMs)
          loop.post((tx) => void undoMove(tx, id, `${away.name} did not answer for ${formatDuration(limitMs)}`));
        const users = stopsTasks(move)
          ? volumes.flatMap((volume) => needed.flatMap((node) => usersOf(state, volume, node.id)))
          : [];
        if (away) Object.assign(progress, { state: 'waiting', reason: `${away.name} is not answering` });
        else if (users.length > 0) Object.assign(progress, { state: 'stopping', reason: null });
        else return { from, to };
        return undefined;
      });
      if (nodes) return nodes;
    }
  }
}
