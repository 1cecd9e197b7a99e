import type { MoveView } from '../../../shared/api/volumes.ts';
import { isAtLeast } from '../../../shared/protocol/gates.ts';
import { MARKS_SINCE } from '../../../shared/protocol/volume-marks.ts';
import { DISCARD_COPY, MARK_VOLUME } from '../../../shared/protocol/volumes.ts';
import { messageOf, Refusal } from '../../../shared/util/errors.ts';
import { formatDuration } from '../../../shared/util/quantity.ts';
import { withDeadline } from '../../../shared/util/wait.ts';
import type { ApiParts } from '../../api/context.ts';
import {
  findMove,
  finishMove,
  type Move,
  movesUnderWay,
  moveView,
  undoMove,
} from '../../core/commands/volumes/moves.ts';
import { isAnswering } from '../../core/state/queries.ts';
import type { Change, Node } from '../../core/state/records.ts';
import type { State } from '../../core/state/state.ts';
import { noteMarkSent, pendingMarks } from '../../core/storage/marks.ts';
import { usersOf } from '../../core/storage/repinning.ts';
import { callNode } from '../../dispatcher/call-node.ts';
import { runWorker } from '../run.ts';
import { type CopyProgress, copyVolumes } from './copy.ts';
import { type CopyState, endCopy, inspectCopy } from './copy-state.ts';
import { pause } from './pause.ts';
import { Transfers } from './transfers.ts';

const POLL_MS = 100;
const RETRY_MS = 1000;
/** Tries that a node refused, and tries in all, which includes those that a lost connection cut short. */
const MAX_FAILURES = 3;
const MAX_TRIES = 20;
/** The volume's users are down meanwhile. For the source there is no such limit: without it they can't run anyway. */
const TARGET_PATIENCE_MS = 300_000;
const TIDY_TIMEOUT_MS = 50_000;
const TIDY_RETRY_MS = 30_000;

interface Drive {
  ended: AbortController;
  progress: CopyProgress;
}

/** Carries out the moves that the state has, those from before a restart too, and has nodes mark or discard what they left. */
export class Mover {
  readonly transfers = new Transfers();
  private readonly parts: ApiParts;
  private readonly drives = new Map<string, Drive>();
  private readonly retrying = new Set<string>();
  /** Aborted while the mover may do nothing. */
  private signal = AbortSignal.abort();

  constructor(parts: ApiParts) {
    this.parts = parts;
    const { loop, dispatcher } = parts;
    dispatcher.onConnect((nodeId) => void this.keepTidying(nodeId));
    runWorker(parts, (signal) => {
      this.signal = signal;
      const stopListening = loop.listen((changes) => this.follow(changes));
      signal.addEventListener('abort', () => {
        stopListening();
        this.align();
      });
      void loop.read((state) => {
        this.align();
        for (const nodeId of state.nodes.keys()) if (dispatcher.streamsOf(nodeId)) void this.keepTidying(nodeId);
      });
    });
  }

  viewOf(state: State, id: string): MoveView {
    const move = findMove(state, id);
    const view = move
      ? { ...moveView(state, move), ...this.drives.get(id)?.progress }
      : state.volumes.tables.endedMove.get(id)?.view;
    if (!view) throw new Refusal('not-found', `there is no move ${id}`);
    return view;
  }

  /** Has a node remove the unfinished copies that no move is working on. One that was sealed is kept, as superseded. */
  async discardCopies(nodeId: string): Promise<void> {
    const { loop } = this.parts;
    const { node, copies } = await loop.read((state) => ({
      node: state.nodes.get(nodeId),
      copies: [...state.volumes.setAsideByNode.of(nodeId).values()].filter(({ copyId }) => !findMove(state, copyId)),
    }));
    for (const { volume, copyId, predatesRestore } of copies) {
      if (!node || copyId === undefined) continue;
      const params = { volume, copyId };
      const inspect = (): Promise<CopyState> => this.inTime((signal) => inspectCopy(this.parts, node, params, signal));
      let copy = await inspect();
      // Such an agent goes by its data directory, which may have been put back too. The copy stays listed as one.
      if (copy.state === 'unfinished' && predatesRestore && !isAtLeast(node.agentVersion, MARKS_SINCE)) continue;
      if (copy.state !== 'sealed') {
        try {
          await this.inTime((signal) => callNode(this.parts, node, { call: DISCARD_COPY, params, signal }));
        } catch (error) {
          copy = await inspect();
          if (copy.state !== 'sealed') throw error;
        }
      }
      this.signal.throwIfAborted();
      await loop.submit((tx) => endCopy(tx, node, params, copy));
    }
  }

  private inTime<Result>(work: (signal: AbortSignal) => Promise<Result>): Promise<Result> {
    return withDeadline(this.parts.clock, TIDY_TIMEOUT_MS, (late) => work(AbortSignal.any([this.signal, late])));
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
      await this.inTime((signal) => callNode(this.parts, node, { call: MARK_VOLUME, params, signal }));
      await loop.submit((tx) => noteMarkSent(tx, record));
    }
  }

  private async keepTidying(nodeId: string): Promise<void> {
    const { state, dispatcher, log } = this.parts;
    if (this.signal.aborted) return;
    if (state.volumes.setAsideByNode.of(nodeId).size + pendingMarks(state, nodeId).length === 0) return;
    try {
      await this.sendMarks(nodeId);
      await this.discardCopies(nodeId);
    } catch (error) {
      if (this.signal.aborted || this.retrying.has(nodeId) || !dispatcher.streamsOf(nodeId)) return;
      log.warn({}, `can't clean up after a volume's move: ${messageOf(error)}`);
      this.retrying.add(nodeId);
      await pause(this.parts, TIDY_RETRY_MS);
      this.retrying.delete(nodeId);
      void this.keepTidying(nodeId);
    }
  }

  private follow(changes: Change[]): void {
    if (changes.some(({ kind }) => kind === 'volumeMove')) this.align();
    const nodeIds = new Set<string>();
    for (const { kind, before, after } of changes) {
      if (kind === 'volumeMove' && before && !after) nodeIds.add(before.toNodeId);
      if (kind === 'setAside' && after?.what === 'copy') nodeIds.add(after.nodeId);
      if (kind === 'volumeMark' && after?.isPending) nodeIds.add(after.nodeId);
    }
    for (const nodeId of nodeIds) void this.keepTidying(nodeId);
  }

  private align(): void {
    const underWay = this.signal.aborted ? [] : movesUnderWay(this.parts.state);
    const moves = new Map(underWay.map((move) => [move.id, move]));
    for (const [id, { ended }] of this.drives) {
      if (moves.has(id)) continue;
      ended.abort();
      this.drives.delete(id);
    }
    for (const move of moves.values()) {
      if (this.drives.has(move.id)) continue;
      const progress: CopyProgress = { state: 'stopping', copiedBytes: 0, reason: null, warnings: [] };
      const drive = { ended: new AbortController(), progress };
      this.drives.set(move.id, drive);
      void this.drive(move, drive);
    }
  }

  private async drive(move: Move, { ended: { signal }, progress }: Drive): Promise<void> {
    const { loop, log } = this.parts;
    const parts = { ...this.parts, transfers: this.transfers };
    for (let tries = 1, failures = 0; !signal.aborted; tries++) {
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
        if (failures >= MAX_FAILURES || tries >= MAX_TRIES) loop.post((tx) => void undoMove(tx, move.id, cause));
        await pause(parts, RETRY_MS);
      }
    }
  }

  /** Waits until the users have stopped and both nodes answer. Undefined: the move has ended. */
  private async whenReady(
    move: Move,
    progress: CopyProgress,
    signal: AbortSignal,
  ): Promise<{ from: Node; to: Node } | undefined> {
    const { loop, dispatcher, clock } = this.parts;
    let targetSeenAtMs = clock.monotonicMs();
    for (; !signal.aborted; await pause(this.parts, POLL_MS)) {
      const nodes = await loop.read((state) => {
        const [from, to] = [state.nodes.get(move.fromNodeId), state.nodes.get(move.toNodeId)];
        if (!from || !to) return undefined;
        const away = [to, from].find(({ id }) => !isAnswering(state, id) || !dispatcher.streamsOf(id));
        const users = move.volumes.flatMap((volume) => [from, to].flatMap(({ id }) => usersOf(state, volume, id)));
        if (away !== to) targetSeenAtMs = clock.monotonicMs();
        if (clock.monotonicMs() - targetSeenAtMs > TARGET_PATIENCE_MS) {
          const reason = `${to.name} did not answer for ${formatDuration(TARGET_PATIENCE_MS)}`;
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
