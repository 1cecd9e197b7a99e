import type { MoveRequest, MoveView } from '../../../shared/api/volumes.ts';
import { isAtLeast, SINCE } from '../../../shared/protocol/gates.ts';
import { DISCARD_COPY, MARK_VOLUME } from '../../../shared/protocol/volumes.ts';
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
  undoMove,
} from '../../core/commands/volumes/moves.ts';
import { useOriginal } from '../../core/commands/volumes/originals.ts';
import { checkTarget, proposeMove } from '../../core/plan/volume-move.ts';
import { findNode, nodeNameOf } from '../../core/state/find.ts';
import { isAnswering } from '../../core/state/queries.ts';
import type { Change, Node } from '../../core/state/records.ts';
import type { State } from '../../core/state/state.ts';
import { noteMarkSent, pendingMarks } from '../../core/storage/marks.ts';
import { fullVolumeName, usersOf } from '../../core/storage/repinning.ts';
import { callNode } from '../../dispatcher/call-node.ts';
import type { InventoryWorker } from '../inventory.ts';
import { runWorker, type WorkerContext } from '../run.ts';
import { type CopyProgress, type CopyState, checkBothEnds, copyVolumes, endCopy, inspectCopy } from './copy.ts';
import { Transfers } from './transfers.ts';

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
const CLEAN_UP_TIMEOUT_MS = 50_000;
const CLEAN_UP_RETRY_MS = 30_000;

type Parts = WorkerContext & { inventory: InventoryWorker };

/** A move that this manager is carrying out. Its progress is not stored. */
interface RunningMove {
  ended: AbortController;
  progress: CopyProgress;
}

/**
 * Moves volumes between nodes. It carries out every move that the state has, including those from before a restart. It
 * also cleans up after moves: nodes mark which copy is the live one, and discard unfinished copies.
 */
export class VolumeMover {
  readonly transfers = new Transfers();
  private readonly parts: Parts;
  private readonly running = new Map<string, RunningMove>();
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
  async begin(volume: string, request: MoveRequest, actor: string): Promise<MoveView> {
    const { loop, inventory } = this.parts;
    const name = await loop.read((state) => fullVolumeName(state, volume));
    if (request.useOriginal) {
      // Refreshes every node's volumes and marks, since the original must still be there. `[]` asks for no paths.
      await inventory.survey([]);
      return loop.submit((tx) => useOriginal(tx, name, request, actor));
    }
    const { to, sameMove } = await loop.read((state) => {
      const [to, move] = [findNode(state, request.to), state.volumes.tables.volumeMove.get(name)];
      const isSame =
        move?.toNodeId === to.id && (!request.from || findNode(state, request.from).id === move.fromNodeId);
      return { to, sameMove: isSame && this.viewOf(state, move.id) };
    });
    if (sameMove) return sameMove;
    await this.discardCopies(to.id);
    await inventory.survey([]);
    const proposal = await loop.read((state, nowMs) => proposeMove(state, nowMs, name, request));
    const from = await loop.read((state) => findNode(state, proposal.fromNodeId));
    const { warnings } = await checkBothEnds(this.parts, { volumes: proposal.volumes, from, to }, 'running');
    return loop.submit((tx) => {
      // Either node may have changed, or been removed, while they were being asked.
      findNode(tx.state, from.id);
      for (const each of proposal.volumes) checkTarget(tx.state, each, findNode(tx.state, to.id));
      return { ...beginMove(tx, { ...proposal, id: tx.random.id(), actor }), warnings: [...new Set(warnings)] };
    });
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

  private async sendMarks(nodeId: string): Promise<void> {
    const { loop } = this.parts;
    const { node, records } = await loop.read((state) => ({
      node: state.nodes.get(nodeId),
      records: pendingMarks(state, nodeId),
    }));
    for (const record of records) {
      if (!node) return;
      const params = { volume: record.volume, mark: record.mark };
      await this.withCleanUpDeadline((signal) => callNode(this.parts, node, { call: MARK_VOLUME, params, signal }));
      await loop.submit((tx) => noteMarkSent(tx, record));
    }
  }

  private async cleanUp(nodeId: string): Promise<void> {
    const { state, dispatcher, log, clock, stopping } = this.parts;
    if (this.active.aborted) return;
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
      const progress: CopyProgress = { state: 'stopping', copiedBytes: 0, reason: null, warnings: [] };
      const run = { ended: new AbortController(), progress };
      this.running.set(move.id, run);
      void this.carryOut(move, run);
    }
  }

  private async carryOut(move: Move, { ended: { signal }, progress }: RunningMove): Promise<void> {
    const { loop, log } = this.parts;
    const parts = { ...this.parts, transfers: this.transfers };
    for (let attempts = 1, failures = 0; !signal.aborted; attempts++) {
      try {
        const nodes = await this.whenReady(move, progress, signal);
        if (!nodes) continue;
        await copyVolumes(parts, { ...nodes, volumes: move.volumes, copyId: move.id }, progress, signal);
        const { copiedBytes, warnings } = progress;
        await loop.submit((tx) => finishMove(tx, move.id, { copiedBytes, warnings }));
      } catch (error) {
        if (signal.aborted) return;
        const cause = messageOf(error);
        log.warn({ volumes: move.volumes }, `a try at moving a volume failed: ${cause}`);
        if (!(error instanceof Refusal && error.code === 'unavailable')) failures++;
        Object.assign(progress, { state: 'waiting', reason: `${cause}; trying again` });
        if (failures >= MAX_FAILURES || attempts >= MAX_ATTEMPTS) loop.post((tx) => void undoMove(tx, move.id, cause));
        await pause(parts.clock, RETRY_MS, parts.stopping);
      }
    }
  }

  /** Waits until the volumes' tasks have stopped and both nodes answer. Returns undefined if the move ends first. */
  private async whenReady(
    move: Move,
    progress: CopyProgress,
    signal: AbortSignal,
  ): Promise<{ from: Node; to: Node } | undefined> {
    const { loop, dispatcher, clock, stopping } = this.parts;
    let targetSeenAtMs = clock.monotonicMs();
    for (; !signal.aborted; await pause(clock, POLL_MS, stopping)) {
      const nodes = await loop.read((state) => {
        const [from, to] = [state.nodes.get(move.fromNodeId), state.nodes.get(move.toNodeId)];
        if (!from || !to) return undefined;
        const away = [to, from].find(({ id }) => !isAnswering(state, id) || !dispatcher.streamsOf(id));
        const users = move.volumes.flatMap((volume) => [from, to].flatMap(({ id }) => usersOf(state, volume, id)));
        if (away !== to) targetSeenAtMs = clock.monotonicMs();
        if (clock.monotonicMs() - targetSeenAtMs > TARGET_SILENCE_MS) {
          const reason = `${to.name} did not answer for ${formatDuration(TARGET_SILENCE_MS)}`;
          loop.post((tx) => void undoMove(tx, move.id, reason));
        }
        if (away) Object.assign(progress, { state: 'waiting', reason: `${away.name} is not answering` });
        else if (users.length > 0) Object.assign(progress, { state: 'stopping', reason: null });
        else return { from, to };
        return undefined;
      });
      if (nodes) return nodes;
    }
    return undefined;
  }
}
