import { isAnonymous } from '../../shared/model/storage.ts';
import { isAtLeast, SINCE } from '../../shared/protocol/gates.ts';
import {
  type ForeignWriter,
  type InventoryAnswer,
  type InventoryRequest,
  type LeftVolume,
  MAX_INVENTORY_PATHS,
  TAKE_INVENTORY,
} from '../../shared/protocol/volumes.ts';
import type { Cancel } from '../../shared/util/clock.ts';
import { pause } from '../../shared/util/wait.ts';
import type { OnNode } from '../core/commands/volumes/takeover.ts';
import { someOf } from '../core/state/queries.ts';
import type { Change, Node, Service, Task } from '../core/state/records.ts';
import type { State } from '../core/state/state.ts';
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
} from '../core/storage/inventory.ts';
import { followFolderMarks } from '../core/storage/marks.ts';
import { dataOf } from '../core/storage/mounts.ts';
import { callNode } from '../dispatcher/call-node.ts';
import { START_GRACE_MS } from '../dispatcher/liveness.ts';
import { runWorker, type WorkerContext } from './run.ts';

/** How long a command waits for nodes that are just connecting, where waiting longer would protect no data. */
export const BRIEF_WAIT_MS = 2000;
const ANSWER_TIMEOUT_MS = 5000;
const CONNECT_POLL_MS = 100;
const MAX_REFRESHES_AT_ONCE = 100;
const MAX_RETRIES = 5;
/**
 * While a task waits for a volume or path, nodes are asked this often, and on average no faster than one each
 * `MS_PER_NODE`.
 */
const RECHECK_MS = 3000;
const MS_PER_NODE = 10;

/** By host path. Null: the agent could not tell. */
type FoundPaths = Map<string, PathFacts | null>;

interface Answer {
  paths: FoundPaths;
  writers: ForeignWriter[];
  left: LeftVolume[];
  projects: string[];
}

/** What all nodes said when they were asked together. */
export interface Survey {
  /** By node id. */
  paths: Map<string, FoundPaths>;
  /** The nodes that should have listed their volumes, and did not. */
  unheard: Node[];
  /** Containers that aren't this cluster's, and write to the stack's data. */
  writers: OnNode<ForeignWriter>[];
  /** Anonymous volumes that the stack's earlier containers have left behind. */
  left: OnNode<LeftVolume>[];
  /** The Compose projects that have run under the stack's name, or from its file. */
  projects: OnNode<{ name: string }>[];
}

/**
 * An agent before `SINCE.storageFacts` lists only the writable mounts of foreign containers that still run. The
 * protocol's released name for those is `strangers`.
 */
function fromForeignMounts({ strangers: mounts = [] }: InventoryAnswer): Pick<Answer, 'writers' | 'left'> {
  return {
    writers: mounts.map(({ container, project: stack, service, source, target }) => ({
      ...{ container, stack, service, images: [], program: '' },
      mounts: [{ source, target, writes: true }],
    })),
    left: mounts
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

function addTo(survey: Survey, node: Node, answer: Answer | undefined): void {
  if (answer) survey.paths.set(node.id, answer.paths);
  else survey.unheard.push(node);
  for (const writer of answer?.writers ?? []) survey.writers.push({ ...writer, node });
  for (const volume of answer?.left ?? []) survey.left.push({ ...volume, node });
  for (const name of answer?.projects ?? []) survey.projects.push({ name, node });
}

/** Whether a task without a node may be waiting for someone to make a volume or a path by hand. */
function isInventoryAwaited(state: State): boolean {
  const specs = [...state.pendingByService.names()].flatMap((name) => state.services.get(name)?.spec ?? []);
  return specs.some(
    (spec) =>
      boundPathsOf(spec).length + namedVolumesOf(spec).length + state.pins.anonymousByService.of(spec.service).size > 0,
  );
}

/**
 * Keeps each node's inventory (its volumes and bound paths) up to date in the state. It asks a node when a change gives
 * cause to, and never while the cluster is at rest. The table's released name is `stock`.
 */
export class InventoryWorker {
  private readonly parts: WorkerContext;
  /** By node id: until when a survey waits for an agent that is about to connect. */
  private readonly expectedUntilMs = new Map<string, number>();
  private readonly due = new Set<string>();
  private readonly refreshing = new Set<string>();
  private readonly failures = new Map<string, number>();
  /**
   * `pathsInUse` reads every spec, which is too slow to do for each node of a large cluster. Cleared when a spec
   * changes.
   */
  private inUse: string[] | undefined;
  private cancelRecheck: Cancel | undefined;
  /** Aborted while no inventory may be recorded. */
  private active = AbortSignal.abort();

  constructor(parts: WorkerContext) {
    this.parts = parts;
    const { loop, dispatcher, stopping, state } = parts;
    for (const node of state.nodes.values()) if (node.status === 'ready') this.expect(node.id);
    dispatcher.onConnect((nodeId) => this.refresh(nodeId));
    runWorker(parts, (signal) => {
      this.active = signal;
    });
    const stopListening = loop.listen((changes) => this.noteChanges(changes));
    stopping.addEventListener('abort', () => {
      stopListening();
      this.cancelRecheck?.();
    });
    this.recheckSoon();
  }

  /**
   * Asks every node that can answer, those that join meanwhile too, and records their volumes. The caller records the
   * paths. Nodes that are about to connect are waited for, for at most `waitMs`.
   */
  async survey(paths: string[], stack?: InventoryRequest['stack'], waitMs = Infinity): Promise<Survey> {
    const { loop, clock, dispatcher, stopping } = this.parts;
    const survey: Survey = { paths: new Map(), unheard: [], writers: [], left: [], projects: [] };
    const untilMs = clock.monotonicMs() + waitMs;
    const settled = new Set<string>();
    const asking: Promise<unknown>[] = [];
    /** Asks the node or gives it up. False if it is still worth waiting for. */
    const settle = (node: Node): boolean => {
      const { id, agentVersion } = node;
      const isNew = agentVersion === '';
      if (!isNew && !isAtLeast(agentVersion, TAKE_INVENTORY.since)) return true;
      const isConnected = !isNew && dispatcher.streamsOf(id) !== undefined;
      if (!isConnected && clock.monotonicMs() < Math.min(untilMs, this.expectedUntilMs.get(id) ?? 0)) return false;
      if (isConnected) asking.push(this.ask(node, { paths, stack }).then((answer) => addTo(survey, node, answer)));
      else if (!isNew) survey.unheard.push(node);
      return true;
    };
    while (!stopping.aborted) {
      const isWaiting = await loop.read((state) => {
        for (const node of state.nodes.values()) if (!settled.has(node.id) && settle(node)) settled.add(node.id);
        return someOf(state.nodes.keys(), (id) => !settled.has(id));
      });
      if (isWaiting) await pause(clock, CONNECT_POLL_MS, stopping);
      else if (asking.length > 0) await Promise.all(asking.splice(0));
      else break;
    }
    await Promise.all(asking);
    return survey;
  }

  /**
   * Brings every node's inventory up to date, ahead of a command that places slots by what the nodes have. Gives the
   * nodes that didn't answer.
   */
  async refreshAll(waitMs = Infinity): Promise<Node[]> {
    const { loop } = this.parts;
    const survey = await this.survey(await loop.read((state) => pathsInUse(state)), undefined, waitMs);
    await loop.submit((tx) => {
      const inUse = pathsInUse(tx.state);
      for (const [nodeId, found] of survey.paths) recordPaths(tx, nodeId, found, inUse);
    });
    return survey.unheard;
  }

  /** Refreshes all nodes if any of these services has data, ahead of a command that could move it away from its data. */
  async refreshFor(servicesIn: (state: State) => (Service | undefined)[]): Promise<void> {
    const hasData = await this.parts.loop.read((state) =>
      servicesIn(state).some((service) => service && dataOf(state, service.spec).length > 0),
    );
    if (hasData) await this.refreshAll(BRIEF_WAIT_MS);
  }

  /** Records the node's volumes as soon as it answers: held back, the answer could overwrite later changes. */
  private async ask(node: Node, params: InventoryRequest): Promise<Answer | undefined> {
    const signal = AbortSignal.timeout(ANSWER_TIMEOUT_MS);
    const { loop, state } = this.parts;
    const isOlder = !isAtLeast(node.agentVersion, SINCE.storageFacts);
    try {
      const anonymous = [...anonymousOn(state, node.id), ...lostAnonymous(state)];
      // A folder that a move left behind is asked about too, since the user may have emptied or replaced it.
      const originals = [...state.volumes.setAsideByNode.of(node.id).keys()].filter(
        (name) => name.startsWith('/') && !params.paths.includes(name),
      );
      const asked = [...params.paths, ...originals].slice(0, MAX_INVENTORY_PATHS);
      const answer = await callNode(this.parts, node, {
        call: TAKE_INVENTORY,
        params: { ...params, paths: asked, anonymous },
        signal,
      });
      // An old copy whose disk is not mounted has no files for now, and is not gone.
      const folders = (answer.folders ?? []).map(({ name, mark, ...found }) =>
        found.isGone && answer.storage?.[asked.indexOf(name)]?.isUnmounted
          ? { name, mark, isEmpty: true }
          : { name, mark, ...found },
      );
      this.active.throwIfAborted();
      await loop.submit((tx) => {
        // An anonymous volume that the agent was not asked about, or is too old to list, is taken to be still there.
        const listed = new Set([...answer.volumes.map(({ name }) => name), ...(isOlder ? [] : anonymous)]);
        const unasked = anonymousOn(tx.state, node.id).filter((name) => !listed.has(name));
        recordVolumes(tx, node.id, [
          ...answer.volumes,
          ...unasked.map((name) => ({ name, driver: 'local', isLocal: true })),
        ]);
        followFolderMarks(tx, node.id, folders);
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
      this.parts.log.debug({ err: error, node: node.name }, 'a node did not report its inventory');
      return undefined;
    }
  }

  private expect(nodeId: string): void {
    this.expectedUntilMs.set(nodeId, this.parts.clock.monotonicMs() + START_GRACE_MS);
  }

  private noteChanges(changes: Change[]): void {
    for (const change of changes) {
      if (change.kind === 'spec') this.inUse = undefined;
      if (change.kind === 'task' && change.after) this.noteTask(change.before, change.after);
      if (change.kind === 'pin' && change.after?.isAnonymous && !change.before) this.refresh(change.after.nodeId);
      if (change.kind !== 'node') continue;
      const { key, before, after } = change;
      if (!before) this.expect(key);
      else if (!after) for (const map of [this.expectedUntilMs, this.failures]) map.delete(key);
      else if (before.engineLostAtMs !== undefined && after.engineLostAtMs === undefined) this.refresh(key);
    }
  }

  /** Starting a container creates missing volumes and paths, and may fill empty ones. */
  private noteTask(before: Task | undefined, { status, nodeId, spec }: Task): void {
    if (status.state === 'pending') this.recheckSoon();
    if (!nodeId || !spec.container.mounts || status.state === before?.status.state) return;
    if (!['running', 'complete', 'failed', 'rejected'].includes(status.state)) return;
    const inventory = this.parts.state.volumes.inventories.get(nodeId);
    const mayHaveChanged =
      status.state === 'rejected' ||
      inventory?.emptyVolumes?.some((volume) => namedVolumesOf(spec).includes(volume)) ||
      inventory?.emptyPaths?.some((path) => boundPathsOf(spec).includes(path)) ||
      namedVolumesOf(spec).some((volume) => !hasVolume(inventory, volume)) ||
      boundPathsOf(spec).some((path) => (inventory?.paths[path] ?? 'missing') === 'missing');
    if (mayHaveChanged) this.refresh(nodeId);
  }

  /** Later, asks again the nodes that failed to answer, and all nodes while a task waits for a volume or path. */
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
    this.startDueRefreshes();
  }

  private startDueRefreshes(): void {
    for (const nodeId of this.due) {
      if (this.refreshing.size >= MAX_REFRESHES_AT_ONCE || this.parts.stopping.aborted) return;
      if (this.refreshing.has(nodeId)) continue;
      this.due.delete(nodeId);
      this.refreshing.add(nodeId);
      void this.refreshNow(nodeId)
        .catch(() => undefined)
        .then(() => {
          this.refreshing.delete(nodeId);
          this.startDueRefreshes();
        });
    }
  }

  /** A deploy earlier in the same batch may have recorded paths that the cached list lacks, and those must stay. */
  private pathsToKeep(state: State, nodeId: string): string[] {
    const cached = new Set(this.inUse);
    const recorded = Object.keys(state.volumes.inventories.get(nodeId)?.paths ?? {});
    return this.inUse && recorded.every((path) => cached.has(path)) ? this.inUse : pathsInUse(state);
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
    this.expectedUntilMs.delete(nodeId);
    if (!isAtLeast(node.agentVersion, TAKE_INVENTORY.since)) return;
    const found = (await this.ask(node, { paths }))?.paths;
    if (found) {
      await loop.submit((tx) => recordPaths(tx, nodeId, found, this.pathsToKeep(tx.state, nodeId)));
    } else if (failures < MAX_RETRIES) {
      this.failures.set(nodeId, failures + 1);
      this.recheckSoon();
    }
  }
}
