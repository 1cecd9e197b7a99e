import { isAtLeast } from '../../../shared/protocol/gates.ts';
import { MAX_PRE_PULLED, PRE_PULL } from '../../../shared/protocol/images.ts';
import { sameContent } from '../../../shared/util/canonical.ts';
import type { Cancel } from '../../../shared/util/clock.ts';
import { messageOf } from '../../../shared/util/errors.ts';
import { pause } from '../../../shared/util/wait.ts';
import { imageTaskOf } from '../../core/images/supply.ts';
import { shippedIds } from '../../core/images/uses.ts';
import { replacementsAfterLoss } from '../../core/plan/node-loss.ts';
import { priorityOf } from '../../core/state/queries.ts';
import type { Change, Node, Spec } from '../../core/state/records.ts';
import { callNode } from '../../dispatcher/call-node.ts';
import { runWorker, type WorkerContext } from '../run.ts';

/** The time from a change until the nodes are told, so that a deploy's own pulls have the network first. */
const PRE_PULL_DELAY_MS = 15_000;
const ANSWER_TIMEOUT_MS = 5000;
const NODES_AT_ONCE = 20;
/** In a larger cluster, a dry run for each node would keep the manager too busy. */
const LIMITS = { nodes: 100, tasks: 5000 };
/** The kinds of record that bear on where a replacement goes. */
const PLACEMENT_KINDS: Change['kind'][] = ['task', 'node', 'service', 'pin'];

/** A tag that isn't pinned may stand for another image by the time that the task comes. */
function hasExactImage(spec: Spec): boolean {
  return shippedIds(spec).length > 0 || spec.imageDigest !== undefined || spec.container.image.includes('@');
}

/**
 * Tells each node the images of the services that it would take over from a lost node, so that it can pull them
 * beforehand. Each agent decides how many of them fit on its disk.
 */
export class PrePuller {
  private readonly parts: WorkerContext;
  /** By node id, with the highest priority first. */
  private specs = new Map<string, Spec[]>();
  /** By node id: the ids of the specs that its present connection has been told. */
  private readonly told = new Map<string, string[]>();
  private cancelRound: Cancel | undefined;
  private active = AbortSignal.abort();

  constructor(parts: WorkerContext) {
    this.parts = parts;
    runWorker(parts, (signal) => {
      this.active = signal;
      this.updateSoon();
    });
    parts.stopping.addEventListener('abort', () => this.cancelRound?.());
    parts.loop.listen((changes) => {
      if (changes.some(({ kind }) => PLACEMENT_KINDS.includes(kind))) this.updateSoon();
    });
    parts.dispatcher.onConnect((nodeId) => {
      this.told.delete(nodeId);
      this.updateSoon();
    });
  }

  /** The node may fetch these specs' images, and their registries' logins. */
  specsFor(nodeId: string): Spec[] {
    return this.specs.get(nodeId) ?? [];
  }

  private updateSoon(): void {
    const { clock, log } = this.parts;
    if (this.active.aborted) return;
    this.cancelRound ??= clock.after(PRE_PULL_DELAY_MS, () => {
      this.cancelRound = undefined;
      this.update().catch((error: unknown) => log.debug({}, `can't choose images to pre-pull: ${messageOf(error)}`));
    });
  }

  private async update(): Promise<void> {
    const { loop, clock } = this.parts;
    const { nodes, isTooLarge } = await loop.read(({ nodes, tasks }) => ({
      nodes: [...nodes.values()],
      isTooLarge: nodes.size > LIMITS.nodes || tasks.size > LIMITS.tasks,
    }));
    // Past the limits, only the nodes that have been told of images have to hear that there are none.
    const takers = nodes.filter(
      ({ id, agentVersion }) => isAtLeast(agentVersion, PRE_PULL.since) && (!isTooLarge || this.specs.has(id)),
    );
    const found = new Map(takers.map(({ id }) => [id, new Set<Spec>()]));
    for (const { id } of isTooLarge ? [] : nodes) {
      if (this.active.aborted) return;
      for (const { nodeId, spec } of await loop.read((state, nowMs) => replacementsAfterLoss(state, nowMs, id)))
        if (hasExactImage(spec)) found.get(nodeId)?.add(spec);
      await pause(clock, 0);
    }
    const inOrder = (specs: Set<Spec>): Spec[] =>
      [...specs].sort((a, b) => priorityOf(b) - priorityOf(a) || (a.id < b.id ? -1 : 1)).slice(0, MAX_PRE_PULLED);
    this.specs = new Map([...found].map(([id, specs]) => [id, inOrder(specs)]));
    for (const id of this.told.keys()) if (!this.specs.has(id)) this.told.delete(id);
    for (let from = 0; from < takers.length; from += NODES_AT_ONCE)
      await Promise.all(takers.slice(from, from + NODES_AT_ONCE).map((node) => this.tell(node)));
  }

  /** A node that is away is told when it has connected again. */
  private async tell(node: Node): Promise<void> {
    if (this.active.aborted || !this.parts.dispatcher.streamsOf(node.id)) return;
    const specs = this.specsFor(node.id);
    const ids = specs.map(({ id }) => id);
    if (sameContent(ids, this.told.get(node.id))) return;
    const request = { call: PRE_PULL, params: { tasks: specs.map(imageTaskOf) } };
    this.told.set(node.id, ids);
    await callNode(this.parts, node, { ...request, signal: AbortSignal.timeout(ANSWER_TIMEOUT_MS) }).catch(() =>
      this.told.delete(node.id),
    );
  }
}
