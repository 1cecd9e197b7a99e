// The manager's side of staging areas: it asks nodes to measure and copy data, relays passes between two nodes, and has
// areas removed once nothing uses them.

import { randomUUID } from 'node:crypto';
import type { Call } from '../../../shared/protocol/call.ts';
import {
  DISCARD_STAGING,
  type From,
  MEASURE,
  type Measured,
  OPEN_STAGING,
  RECEIVE_CHANGES,
  type Replaces,
  SEND_CHANGES,
  type Source,
} from '../../../shared/protocol/staging.ts';
import { messageOf, Refusal } from '../../../shared/util/errors.ts';
import { formatDuration } from '../../../shared/util/quantity.ts';
import { pause } from '../../../shared/util/wait.ts';
import { mayStage } from '../../core/state/queries.ts';
import type { Change, Node } from '../../core/state/records.ts';
import { staleAreaKey } from '../../core/state/volumes.ts';
import { callNode } from '../../dispatcher/call-node.ts';
import { runWorker, type WorkerContext } from '../run.ts';
import { callBothEnds } from './copy.ts';
import { Transfers } from './transfers.ts';

/** A transfer is given up after this long without a byte. rsync sends none while it lists a tree or reads a file. */
const STALL_MS = 1_800_000;
const STALL_CHECK_MS = 60_000;
const RETRY_MS = 30_000;

/** One pass over all of the sources. */
export interface Pass {
  stagingId: string;
  sources: Source[];
  from: Node;
  to: Node;
  /** What the sender reads. */
  reads: From;
  isStandby: boolean;
  replaces: Replaces;
  /** Compares the content of every file, whatever the sender remembers. */
  comparesAll?: boolean;
  onBytes(count: number): void;
}

export function newAreaId(): string {
  return randomUUID().replaceAll('-', '').slice(0, 12);
}

export class Staging {
  readonly transfers = new Transfers();
  private readonly parts: WorkerContext;
  /** The ids of the areas that work which isn't stored is using. */
  private readonly inUse = new Set<string>();
  private readonly retrying = new Set<string>();
  private active = AbortSignal.abort();

  constructor(parts: WorkerContext) {
    this.parts = parts;
    const { loop, dispatcher, state } = parts;
    // A node can have been left with an area only if the cluster has pinned data, has moved some, or has forgotten that
    // in a restore.
    const mayHaveAreas = (): boolean => state.pins.tables.pin.size + state.volumes.tables.endedMove.size > 0;
    let isRestored = state.cluster.restored !== undefined;
    dispatcher.onConnect((nodeId) => (isRestored || mayHaveAreas()) && void this.sweep(nodeId));
    runWorker(parts, (signal) => {
      this.active = signal;
      signal.addEventListener('abort', () => {
        isRestored = true;
      });
      if (isRestored) for (const nodeId of state.nodes.keys()) void this.sweep(nodeId);
      signal.addEventListener(
        'abort',
        loop.listen((changes) => this.noteChanges(changes)),
      );
    });
  }

  ask<Params, Result>(node: Node, call: Call<Params, Result>, params: Params, signal: AbortSignal): Promise<Result> {
    return callNode(this.parts, node, { call, params, signal });
  }

  /** Runs `work` with the id of a new temporary area. The nodes remove the area afterwards, unless a stored move has it. */
  async withArea<Result>(nodes: Node[], work: (stagingId: string) => Promise<Result>): Promise<Result> {
    const id = newAreaId();
    this.inUse.add(id);
    try {
      return await work(id);
    } finally {
      this.inUse.delete(id);
      for (const node of nodes) void this.sweep(node.id);
    }
  }

  /** Refuses if one of the sources can't be copied. */
  async measure(node: Node, wanted: Omit<Source, 'bytes'>[], signal: AbortSignal): Promise<Measured[]> {
    const { obstacle, sources } = await this.ask(node, MEASURE, { sources: wanted }, signal);
    const problem = obstacle ?? sources.find((source) => source.problem)?.problem;
    if (problem) throw new Refusal('conflict', `${node.name}: ${problem}`);
    return sources;
  }

  /** Gives a signal that is also aborted when a transfer stalls, and the function that its bytes are reported to. */
  watchForStall(outer: AbortSignal): { signal: AbortSignal; noteBytes(): void } {
    const { clock } = this.parts;
    const stalled = new AbortController();
    const signal = AbortSignal.any([outer, stalled.signal]);
    let lastByteMs = clock.monotonicMs();
    void (async () => {
      while (!signal.aborted && clock.monotonicMs() - lastByteMs < STALL_MS) await pause(clock, STALL_CHECK_MS, signal);
      stalled.abort(new Error(`nothing was transferred for ${formatDuration(STALL_MS)}`));
    })();
    return {
      signal,
      noteBytes() {
        lastByteMs = clock.monotonicMs();
      },
    };
  }

  /** Sends the target what has changed since the last pass. It checks first that the target has room, and may take the data. */
  async pass(pass: Pass, outer: AbortSignal): Promise<void> {
    const { stagingId, sources, from, to, isStandby, replaces } = pass;
    const { versions } = await this.ask(to, OPEN_STAGING, { stagingId, sources, isStandby, replaces }, outer);
    for (const [index, source] of sources.entries()) {
      await callBothEnds(this.parts, outer, (both) => {
        const { signal, noteBytes } = this.watchForStall(both);
        const onBytes = (count: number): void => {
          noteBytes();
          pass.onBytes(count);
        };
        const forth = this.transfers.begin({ sender: from.id, receiver: to.id }, signal, onBytes, true);
        const back = this.transfers.begin({ sender: to.id, receiver: from.id }, signal, noteBytes, true);
        const common = { stagingId, source, version: forth };
        const base = pass.comparesAll ? null : (versions[index] ?? null);
        return [
          this.ask(from, SEND_CHANGES, { ...common, upload: forth, download: back, from: pass.reads, base }, signal),
          this.ask(to, RECEIVE_CHANGES, { ...common, upload: back, download: forth }, signal),
        ];
      });
    }
  }

  private noteChanges(changes: Change[]): void {
    const nodeIds = new Set<string>();
    for (const { kind, before, after } of changes) {
      if (kind === 'staleArea' && after) nodeIds.add(after.nodeId);
      if (kind === 'volumeMove' && before?.staged && !after) nodeIds.add(before.fromNodeId).add(before.toNodeId);
    }
    for (const nodeId of nodeIds) void this.sweep(nodeId);
  }

  private async sweep(nodeId: string): Promise<void> {
    const { loop, dispatcher, log, clock, stopping } = this.parts;
    try {
      const stale = await loop.read((state) => {
        const node = state.nodes.get(nodeId);
        if (!node || !mayStage(node) || this.active.aborted || !dispatcher.streamsOf(nodeId)) return undefined;
        const { volumeMove, standby, staleArea } = state.volumes.tables;
        const areas = [...staleArea.values()].filter((area) => area.nodeId === nodeId);
        const stored = [...[...volumeMove.values()].flatMap(({ staged }) => staged ?? []), ...standby.values()];
        const params = {
          ids: areas.map(({ stagingId }) => stagingId),
          keep: [...this.inUse, ...stored.map(({ stagingId }) => stagingId)],
        };
        // Sent within the read, so that it reaches the node before any call about an area that `keep` lacks.
        return { areas, done: this.ask(node, DISCARD_STAGING, params, this.active) };
      });
      await stale?.done;
      if (stale?.areas.length)
        await loop.submit(({ state }) => {
          for (const area of stale.areas) state.volumes.tables.staleArea.delete(staleAreaKey(area));
        });
    } catch (error) {
      if (this.active.aborted || this.retrying.has(nodeId)) return;
      log.debug({ nodeId }, `can't have a staging area removed, and will try again: ${messageOf(error)}`);
      this.retrying.add(nodeId);
      await pause(clock, RETRY_MS, stopping);
      this.retrying.delete(nodeId);
      void this.sweep(nodeId);
    }
  }
}
