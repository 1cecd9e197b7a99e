import type { Cancel } from '../../../shared/clock.ts';
import { isAtLeast } from '../../../shared/gates.ts';
import { type PathState, type StockRequest, type Stranger, TAKE_STOCK } from '../../../shared/volumes.ts';
import { START_GRACE_MS } from '../../dispatcher/liveness.ts';
import type { Change, Node, Task } from '../../state/records.ts';
import type { State } from '../../state/state.ts';
import {
  boundPathsOf,
  hasVolume,
  namedVolumesOf,
  pathsInUse,
  recordPaths,
  recordVolumes,
} from '../../volumes/stock.ts';
import { callNode } from '../call-node.ts';
import type { BaseParts } from '../context.ts';
import { runWorker } from '../workers.ts';
import { pause } from './pause.ts';

const ANSWER_TIMEOUT_MS = 5000;
const GLANCE_TIMEOUT_MS = 1000;
const MAX_GLANCED_NODES = 20;
const ARRIVAL_POLL_MS = 100;
const MAX_REFRESHES_AT_ONCE = 100;
const MAX_RETRIES = 5;
/** While a task waits, nodes are asked this often, and in a large cluster no faster than one each `MS_PER_NODE`. */
const RECHECK_MS = 3000;
const MS_PER_NODE = 10;

export type FoundPaths = Map<string, PathState | null>;

interface Answer {
  paths: FoundPaths;
  strangers: Stranger[];
}

export interface Survey {
  /** By node id. */
  paths: Map<string, FoundPaths>;
  /** The nodes that should have told their volumes, and did not. */
  unheard: Node[];
  strangers: (Stranger & { node: string })[];
}

/** Whether a task without a node may be waiting for someone to make a volume or a path by hand. */
function isStockAwaited(state: State): boolean {
  const specs = [...state.pendingByService.names()].flatMap((name) => state.services.get(name)?.spec ?? []);
  return specs.some((spec) => boundPathsOf(spec).length + namedVolumesOf(spec).length > 0);
}

/** Keeps the nodes' stock true: it asks when there is cause to, and never while all is at rest. */
export class StockKeeper {
  private readonly parts: BaseParts;
  /** Until when a node that is about to connect is waited for. */
  private readonly arrivals = new Map<string, number>();
  private readonly due = new Set<string>();
  private readonly refreshing = new Set<string>();
  private readonly failures = new Map<string, number>();
  private inUse: string[] | undefined;
  private cancelRecheck: Cancel | undefined;
  /** Aborted while no stock may be recorded. */
  private working = AbortSignal.abort();

  constructor(parts: BaseParts) {
    this.parts = parts;
    const { loop, dispatcher, stopping, state } = parts;
    for (const node of state.nodes.values()) if (node.status === 'ready') this.expect(node.id);
    dispatcher.onConnect((nodeId) => this.refresh(nodeId));
    runWorker(parts, (signal) => {
      this.working = signal;
    });
    const stopListening = loop.listen((changes) => this.follow(changes));
    stopping.addEventListener('abort', () => {
      stopListening();
      this.cancelRecheck?.();
    });
    this.recheckSoon();
  }

  /** Asks every node that can answer, and records their volumes. The paths are the caller's to record. */
  async survey(paths: string[], stack?: StockRequest['stack']): Promise<Survey> {
    const { loop, clock, dispatcher, stopping } = this.parts;
    const survey: Survey = { paths: new Map(), unheard: [], strangers: [] };
    const asking: Promise<unknown>[] = [];
    let waiting = await loop.read((state) => [...state.nodes.keys()]);
    while (!stopping.aborted) {
      waiting = await loop.read((state) =>
        waiting.filter((id) => {
          const node = state.nodes.get(id);
          const isNew = node?.agentVersion === '';
          if (!node || (!isNew && !isAtLeast(node.agentVersion, TAKE_STOCK.since))) return false;
          const isConnected = !isNew && dispatcher.streamsOf(id) !== undefined;
          if (!isConnected && clock.monotonicMs() < (this.arrivals.get(id) ?? 0)) return true;
          const note = (answer?: Answer): void => {
            if (answer) survey.paths.set(id, answer.paths);
            else survey.unheard.push(node);
            for (const stranger of answer?.strangers ?? []) survey.strangers.push({ ...stranger, node: node.name });
          };
          if (isConnected) asking.push(this.ask(node, { paths, stack }).then(note));
          else if (!isNew) note();
          return false;
        }),
      );
      if (waiting.length === 0) break;
      await pause(this.parts, ARRIVAL_POLL_MS);
    }
    await Promise.all(asking);
    return survey;
  }

  /** Before slots are placed anew by what the nodes have. */
  async refreshAll(): Promise<void> {
    const { loop } = this.parts;
    const survey = await this.survey(await loop.read((state) => pathsInUse(state)));
    await loop.submit((turn) => {
      const inUse = pathsInUse(turn.state);
      for (const [nodeId, found] of survey.paths) recordPaths(turn, nodeId, found, inUse);
    });
  }

  /** For a stack that needs no stock: what a small cluster's nodes say at once of a project of its name. */
  async glance(name: string): Promise<Survey['strangers']> {
    const { loop, dispatcher } = this.parts;
    const nodes = await loop.read((state) => (state.nodes.size > MAX_GLANCED_NODES ? [] : [...state.nodes.values()]));
    const params = { paths: [], stack: { name, volumes: [] } };
    const asking = nodes
      .filter(({ id, agentVersion }) => dispatcher.streamsOf(id) && isAtLeast(agentVersion, TAKE_STOCK.since))
      .map(async (node) => {
        const signal = AbortSignal.timeout(GLANCE_TIMEOUT_MS);
        const answer = await callNode(this.parts, node, { call: TAKE_STOCK, params, signal }).catch(() => undefined);
        return (answer?.strangers ?? []).map((stranger) => ({ ...stranger, node: node.name }));
      });
    return (await Promise.all(asking)).flat();
  }

  /** Records the node's volumes at once, so that an old answer can't overwrite what happened since. */
  private async ask(node: Node, params: StockRequest): Promise<Answer | undefined> {
    const signal = AbortSignal.timeout(ANSWER_TIMEOUT_MS);
    try {
      const answer = await callNode(this.parts, node, { call: TAKE_STOCK, params, signal });
      this.working.throwIfAborted();
      await this.parts.loop.submit((turn) => recordVolumes(turn, node.id, answer.volumes));
      const empty = new Set(answer.emptyPaths);
      const stateAt = (index: number): PathState | null => (empty.has(index) ? 'empty' : (answer.paths[index] ?? null));
      return {
        paths: new Map(params.paths.map((path, index) => [path, stateAt(index)])),
        strangers: answer.strangers ?? [],
      };
    } catch (error) {
      this.parts.log.debug({ err: error, node: node.name }, 'a node did not tell its stock');
      return undefined;
    }
  }

  private expect(nodeId: string): void {
    this.arrivals.set(nodeId, this.parts.clock.monotonicMs() + START_GRACE_MS);
  }

  private follow(changes: Change[]): void {
    for (const change of changes) {
      if (change.kind === 'spec') this.inUse = undefined;
      if (change.kind === 'task' && change.after) this.followTask(change.before, change.after);
      if (change.kind !== 'node') continue;
      const { key, before, after } = change;
      if (!before) this.expect(key);
      else if (!after) for (const map of [this.arrivals, this.failures]) map.delete(key);
      else if (before.engineLostAtMs !== undefined && after.engineLostAtMs === undefined) this.refresh(key);
    }
  }

  /** Starting a container makes the volumes and the paths that were missing. */
  private followTask(before: Task | undefined, { status, nodeId, spec }: Task): void {
    if (status.state === 'pending') this.recheckSoon();
    if (!nodeId || !spec.container.mounts || status.state === before?.status.state) return;
    if (!['running', 'complete', 'failed', 'rejected'].includes(status.state)) return;
    const stock = this.parts.state.volumes.tables.stock.get(nodeId);
    const isNews =
      status.state === 'rejected' ||
      stock?.emptyVolumes?.some((volume) => namedVolumesOf(spec).includes(volume)) ||
      stock?.emptyPaths?.some((path) => boundPathsOf(spec).includes(path)) ||
      namedVolumesOf(spec).some((volume) => !hasVolume(stock, volume)) ||
      boundPathsOf(spec).some((path) => (stock?.paths[path] ?? 'missing') === 'missing');
    if (isNews) this.refresh(nodeId);
  }

  private recheckSoon(): void {
    const { clock, loop, state, stopping } = this.parts;
    if (this.cancelRecheck || stopping.aborted) return;
    this.cancelRecheck = clock.after(Math.max(RECHECK_MS, state.nodes.size * MS_PER_NODE), () => {
      this.cancelRecheck = undefined;
      void loop.read(() => {
        const isAwaited = isStockAwaited(state);
        for (const id of isAwaited ? state.nodes.keys() : [...this.failures.keys()]) this.refresh(id);
        if (isAwaited) this.recheckSoon();
      });
    });
  }

  private refresh(nodeId: string): void {
    this.due.add(nodeId);
    this.takeTurns();
  }

  private takeTurns(): void {
    for (const nodeId of this.due) {
      if (this.refreshing.size >= MAX_REFRESHES_AT_ONCE || this.parts.stopping.aborted) return;
      if (this.refreshing.has(nodeId)) continue;
      this.due.delete(nodeId);
      this.refreshing.add(nodeId);
      void this.refreshNow(nodeId)
        .catch(() => undefined)
        .then(() => {
          this.refreshing.delete(nodeId);
          this.takeTurns();
        });
    }
  }

  private async refreshNow(nodeId: string): Promise<void> {
    const { loop, dispatcher } = this.parts;
    const { node, paths } = await loop.read((state) => {
      this.inUse ??= pathsInUse(state);
      return { node: state.nodes.get(nodeId), paths: this.inUse };
    });
    const failures = this.failures.get(nodeId) ?? 0;
    this.failures.delete(nodeId);
    if (!node || !dispatcher.streamsOf(nodeId) || node.engineLostAtMs !== undefined) return;
    this.arrivals.delete(nodeId);
    if (!isAtLeast(node.agentVersion, TAKE_STOCK.since)) return;
    const found = (await this.ask(node, { paths }))?.paths;
    if (found) {
      // A deploy in the same batch may have brought paths that `inUse` doesn't have yet.
      await loop.submit((turn) => {
        const isCurrent = this.inUse && !turn.state.journal.some(({ kind }) => kind === 'spec');
        recordPaths(turn, nodeId, found, (isCurrent && this.inUse) || pathsInUse(turn.state));
      });
    } else if (failures < MAX_RETRIES) {
      this.failures.set(nodeId, failures + 1);
      this.recheckSoon();
    }
  }
}
