import { type NodeImage, UPLOAD_IMAGE } from '../../../shared/protocol/images.ts';
import { messageOf } from '../../../shared/util/errors.ts';
import { imageReferenceOf } from '../../core/images/pinning.ts';
import { awaitsPin, pinRunningImage } from '../../core/images/running.ts';
import { shippedIds } from '../../core/images/uses.ts';
import type { PinnedImage } from '../../core/state/images.ts';
import type { Change, Node, Service } from '../../core/state/records.ts';
import { callNode } from '../../dispatcher/call-node.ts';
import { NoSuchImage } from '../registry/index.ts';
import { runWorker, type WorkerContext } from '../run.ts';
import type { RegistryLookUp } from './look-up.ts';
import { canInspectImages, inspectOn, pinnedFrom, runningImage } from './nodes.ts';
import type { ImageStore } from './store.ts';

/** A short delay, so that replicas that start together are inspected together. */
const SETTLE_MS = 200;
const NODES_AT_ONCE = 20;

interface Parts extends WorkerContext {
  imageStore: ImageStore;
  registries: RegistryLookUp;
}

/**
 * Makes sure that every node can get the exact image that a service runs. Where a deploy could not pin a tag, this pins
 * it once a node runs it. Where no registry has the image, this copies it from a node to the image store.
 */
export class ImagePinner {
  private readonly parts: Parts;
  /** The services to check, each with whether a node has failed to get its image. */
  private readonly due = new Map<string, boolean>();
  private readonly copying = new Map<string, Promise<void>>();
  private isWorking = false;
  /** Aborted while no image may be pinned. */
  private active = AbortSignal.abort();

  constructor(parts: Parts) {
    this.parts = parts;
    const { loop, dispatcher, state, stopping } = parts;
    runWorker(parts, (signal) => {
      this.active = signal;
    });
    stopping.addEventListener(
      'abort',
      loop.listen((changes) => this.noteChanges(changes)),
    );
    dispatcher.onConnect((nodeId) => {
      for (const { spec } of state.tasksByNode.of(nodeId).values())
        if (awaitsPin(spec) || this.missingIds(spec).length > 0) this.checkSoon(spec.service);
    });
  }

  /** Copies a shipped image that the image store lacks from a node that has it, if there is one. */
  copyFromNode(id: string): Promise<void> {
    const copy = this.copying.get(id) ?? this.copy(id).finally(() => this.copying.delete(id));
    this.copying.set(id, copy);
    return copy;
  }

  private missingIds(spec: Service['spec']): string[] {
    return shippedIds(spec).filter((id) => !this.parts.imageStore.has(id));
  }

  private noteChanges(changes: Change[]): void {
    for (const change of changes) {
      if (change.kind === 'spec' && change.after && this.missingIds(change.after).length > 0)
        this.checkSoon(change.after.service);
      if (change.kind !== 'task' || !change.after) continue;
      const [before, { status, spec }] = [change.before?.status, change.after];
      if (status.state === before?.state && status.started === before.started) continue;
      if (status.started && awaitsPin(spec)) this.checkSoon(spec.service);
      if (status.state === 'rejected' && !status.prepared && spec.imageDigest) this.checkSoon(spec.service, true);
    }
  }

  private checkSoon(service: string, hasFailed = false): void {
    this.due.set(service, hasFailed || this.due.get(service) === true);
    this.workSoon();
  }

  private workSoon(): void {
    if (this.isWorking || this.due.size === 0) return;
    this.isWorking = true;
    this.parts.clock.after(SETTLE_MS, () => void this.work());
  }

  /** A service that becomes due again meanwhile waits for the next round, or a large deploy would keep this busy. */
  private async work(): Promise<void> {
    const { log, stopping } = this.parts;
    for (const service of [...this.due.keys()]) {
      const hasFailed = this.due.get(service) === true;
      this.due.delete(service);
      if (stopping.aborted) return;
      await this.check(service, hasFailed).catch((error: unknown) =>
        log.debug({ service }, `can't pin a service's image now: ${messageOf(error)}`),
      );
    }
    this.isWorking = false;
    this.workSoon();
  }

  private async check(name: string, hasFailed: boolean): Promise<void> {
    const { loop } = this.parts;
    const service = await loop.read((state) => (this.active.aborted ? undefined : state.services.get(name)));
    if (!service) return;
    const { spec } = service;
    for (const id of this.missingIds(spec)) void this.copyFromNode(id);
    const image = awaitsPin(spec)
      ? await this.imageInUse(service)
      : hasFailed && (await this.imageGoneFromRegistry(service));
    if (image) await loop.submit((tx) => pinRunningImage(tx, name, spec, image));
  }

  private async imageInUse(service: Service): Promise<PinnedImage | undefined> {
    const image = await runningImage(this.parts, service);
    return image && pinnedFrom(this.parts, { stack: service.stack, task: service.spec }, image);
  }

  /**
   * Finds a node's copy of a digest that the registry no longer has, or has never confirmed. If the registry is only
   * down, the service keeps its digest.
   */
  private async imageGoneFromRegistry({ stack, spec }: Service): Promise<PinnedImage | undefined> {
    if (!spec.imageDigest) return undefined;
    const reference = imageReferenceOf(spec);
    const found = await this.parts.registries.confirm(stack, reference);
    const isConfirmed = spec.placement.imagePlatforms !== undefined || (found && !(found instanceof Error));
    if (isConfirmed && !(found instanceof NoSuchImage)) return undefined;
    const { id, platform } = (await this.findOnNodes(reference))?.image ?? {};
    return id && platform ? { shipped: [{ id, platform }] } : undefined;
  }

  private async findOnNodes(nameOrId: string): Promise<{ node: Node; image: NodeImage } | undefined> {
    const nodes = await this.parts.loop.read((state) => [...state.nodes.values()].filter(canInspectImages));
    for (let from = 0; from < nodes.length; from += NODES_AT_ONCE) {
      const asking = nodes.slice(from, from + NODES_AT_ONCE).map(async (node) => {
        const image = await inspectOn(this.parts, node, { image: nameOrId });
        return image && { node, image };
      });
      const holder = (await Promise.all(asking)).find(Boolean);
      if (holder) return holder;
    }
    return undefined;
  }

  private async copy(id: string): Promise<void> {
    const { imageStore, stopping, log } = this.parts;
    try {
      await imageStore.recheck([id]);
      const holder = imageStore.has(id) ? undefined : await this.findOnNodes(id);
      if (holder) await callNode(this.parts, holder.node, { call: UPLOAD_IMAGE, params: { id }, signal: stopping });
    } catch (error) {
      log.warn({ image: id }, `can't copy an image from a node to the manager: ${messageOf(error)}`);
    }
  }
}
