import { isAnonymous } from '../../../shared/model/storage.ts';
import { isAtLeast, STORAGE_FACTS_SINCE } from '../../../shared/protocol/gates.ts';
import {
  type ForeignWriter,
  type InventoryAnswer,
  type InventoryRequest,
  type LeftVolume,
  TAKE_INVENTORY,
} from '../../../shared/protocol/volumes.ts';
import type { Cancel } from '../../../shared/util/clock.ts';
import type { BaseParts } from '../../api/context.ts';
import type { OnNode } from '../../core/commands/volumes/takeover.ts';
import type { Change, Node, Task } from '../../core/state/records.ts';
import type { State } from '../../core/state/state.ts';
import {
  anonymousOn,
  boundPathsOf,
  hasVolume,
  lostAnonymous,
  namedVolumesOf,
  type PathFacts,
  pathsInUse,
  recordPaths,
  recordVolumes,
} from '../../core/storage/inventory.ts';
import { callNode } from '../../dispatcher/call-node.ts';
import { START_GRACE_MS } from '../../dispatcher/liveness.ts';
import { runWorker } from '../run.ts';
import { pause } from '../volumes/pause.ts';

const ANSWER_TIMEOUT_MS = 5000;
const ARRIVAL_POLL_MS = 100;
const MAX_REFRESHES_AT_ONCE = 100;
const MAX_RETRIES = 5;
/** While a task waits, nodes are asked this often, and in a large cluster no faster than one each `MS_PER_NODE`. */
const RECHECK_MS = 3000;
const MS_PER_NODE = 10;

export type FoundPaths = Map<string, PathFacts | null>;

interface Answer {
  paths: FoundPaths;
  writers: ForeignWriter[];
  left: LeftVolume[];
  projects: string[];
}

export interface Survey {
  /** By node id. */
  paths: Map<string, FoundPaths>;
  /** The nodes that should have told their volumes, and did not. */
  unheard: Node[];
  writers: OnNode<ForeignWriter>[];
  left: OnNode<LeftVolume>[];
  /** The Compose projects that have run under the stack's name, or from its file. */
  projects: OnNode<{ name: string }>[];
}

/** An agent before `STORAGE_FACTS_SINCE` tells only the writable mounts of containers that still run. */
function fromForeignMounts({ strangers = [] }: InventoryAnswer): Pick<Answer, 'writers' | 'left'> {
  return {
    writers: strangers.map(({ container, project: stack, service, source, target }) => ({
      ...{ container, stack, service, images: [], program: '' },
      mounts: [{ source, target, writes: true }],
    })),
    left: strangers
      .filter(({ source }) => isAnonymous(source))
      .map(({ project, service, source: volume, target }) => ({
        volume,
        service: `${project}_${service}`,
        target,
        sinceMs: 0,
        isWritten: false,
      })),
  };
}

/** Whether a task without a node may be waiting for someone to make a volume or a path by hand. */
function isInventoryAwaited(state: State): boolean {
  const specs = [...state.pendingByService.names()].flatMap((name) => state.services.get(name)?.spec ?? []);
  return specs.some(
    (spec) =>
      boundPathsOf(spec).length + namedVolumesOf(spec).length + state.pins.anonymousByService.of(spec.service).size > 0,
  );
}

/** Keeps the nodes' stock true: it asks when there is cause to, and never while all is at rest. */
export class InventoryWorker {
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
  async survey(paths: string[], stack?: InventoryRequest['stack'], patienceMs = Infinity): Promise<Survey> {
    const { loop, clock, dispatcher, stopping } = this.parts;
    const survey: Survey = { paths: new Map(), unheard: [], writers: [], left: [], projects: [] };
    const untilMs = clock.monotonicMs() + patienceMs;
    const asking: Promise<unknown>[] = [];
    let waiting = await loop.read((state) => [...state.nodes.keys()]);
    while (!stopping.aborted) {
      waiting = await loop.read((state) =>
        waiting.filter((id) => {
          const node = state.nodes.get(id);
          const isNew = node?.agentVersion === '';
          if (!node || (!isNew && !isAtLeast(node.agentVersion, TAKE_INVENTORY.since))) return false;
          const isConnected = !isNew && dispatcher.streamsOf(id) !== undefined;
          if (!isConnected && clock.monotonicMs() < Math.min(untilMs, this.arrivals.get(id) ?? 0)) return true;
          const note = (answer?: Answer): void => {
            if (answer) survey.paths.set(id, answer.paths);
            else survey.unheard.push(node);
            for (const writer of answer?.writers ?? []) survey.writers.push({ ...writer, node });
            for (const volume of answer?.left ?? []) survey.left.push({ ...volume, node });
            for (const name of answer?.projects ?? []) survey.projects.push({ name, node });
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
  async refreshAll(patienceMs = Infinity): Promise<void> {
    const { loop } = this.parts;
    const survey = await this.survey(await loop.read((state) => pathsInUse(state)), undefined, patienceMs);
    await loop.submit((tx) => {
      const inUse = pathsInUse(tx.state);
      for (const [nodeId, found] of survey.paths) recordPaths(tx, nodeId, found, inUse);
    });
  }

  /** Records the node's volumes at once, so that an old answer can't overwrite what happened since. */
  private async ask(node: Node, params: InventoryRequest): Promise<Answer | undefined> {
    const signal = AbortSignal.timeout(ANSWER_TIMEOUT_MS);
    const { loop, state } = this.parts;
    const isOlder = !isAtLeast(node.agentVersion, STORAGE_FACTS_SINCE);
    try {
      const anonymous = [...anonymousOn(state, node.id), ...lostAnonymous(state)];
      const answer = await callNode(this.parts, node, {
        call: TAKE_INVENTORY,
        params: { ...params, anonymous },
        signal,
      });
      this.working.throwIfAborted();
      await loop.submit((tx) => {
        // One that the agent was not asked about, or is too old to list, is taken to be there.
        const listed = new Set([...answer.volumes.map(({ name }) => name), ...(isOlder ? [] : anonymous)]);
        const unasked = anonymousOn(tx.state, node.id).filter((name) => !listed.has(name));
        recordVolumes(tx, node.id, [
          ...answer.volumes,
          ...unasked.map((name) => ({ name, driver: 'local', isLocal: true })),
        ]);
      });
      const empty = new Set(answer.emptyPaths);
      const factsAt = (index: number): PathFacts | null => {
        const kind = empty.has(index) ? 'empty' : answer.paths[index];
        return kind ? { state: kind, storage: answer.storage?.[index] ?? undefined } : null;
      };
      const { writers = [], left = [] } = isOlder ? fromForeignMounts(answer) : answer;
      const paths = new Map(params.paths.map((path, index) => [path, factsAt(index)]));
      return { paths, writers, left, projects: answer.projects ?? [] };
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
      if (change.kind === 'pin' && change.after?.isAnonymous && !change.before) this.refresh(change.after.nodeId);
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
        const isAwaited = isInventoryAwaited(state);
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
    if (!isAtLeast(node.agentVersion, TAKE_INVENTORY.since)) return;
    const found = (await this.ask(node, { paths }))?.paths;
    if (found) {
      // A deploy in the same batch may have brought paths that `inUse` doesn't have yet.
      await loop.submit((tx) => {
        const isCurrent = this.inUse && !tx.state.journal.some(({ kind }) => kind === 'spec');
        recordPaths(tx, nodeId, found, (isCurrent && this.inUse) || pathsInUse(tx.state));
      });
    } else if (failures < MAX_RETRIES) {
      this.failures.set(nodeId, failures + 1);
      this.recheckSoon();
    }
  }
}
