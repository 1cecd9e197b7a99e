// The step of a deploy that decides which exact image each service gets: a digest, or an image shipped to the manager.
import type { RegistryLogins } from '../../../shared/model/image.ts';
import type { ServiceSpec, StackSpec, TaskSpec } from '../../../shared/model/spec.ts';
import { canonicalJson, sameContent } from '../../../shared/util/canonical.ts';
import { Refusal } from '../../../shared/util/errors.ts';
import { restartServices } from '../../core/commands/stacks.ts';
import { noteDigest } from '../../core/images/outdated.ts';
import {
  type Current,
  idsOf,
  isNewBuild,
  isPullDue,
  pin,
  pinnedImageOf,
  wantsLookUp,
} from '../../core/images/pinning.ts';
import { namesSameImage, pinRunningImage } from '../../core/images/running.ts';
import { registryOf, shippedIds } from '../../core/images/uses.ts';
import { loginKey } from '../../core/state/images.ts';
import type { Service } from '../../core/state/records.ts';
import type { Transaction } from '../../core/state/transaction.ts';
import { openLogin } from '../images/look-up.ts';
import type { Vault } from '../secrets/vault.ts';
import { currentImages, reportsOnNew } from './current-images.ts';
import type { DeployParts, Preparation, StepParts } from './prepare.ts';

/** Logins are no part of any spec, so a new password replaces no task. A login that isn't sent stays as it is. */
function recordLogins(
  { state }: Transaction,
  vault: Vault,
  { name: stack, services }: StackSpec,
  sent: RegistryLogins,
): void {
  const { logins } = state.images;
  const used = new Set(services.map(({ task }) => registryOf(task)));
  for (const [registry, login] of Object.entries(sent)) {
    if (!used.has(registry) || sameContent(login, openLogin(vault, logins.get(loginKey({ stack, registry })))))
      continue;
    logins.put({ stack, registry, sealed: vault.seal(Buffer.from(canonicalJson(login))) });
  }
}

/**
 * Refuses the deploy unless the image store has the shipped images of the services in `required`. Any other shipped
 * image is one that a service already runs, and the manager copies it from a node later.
 */
function claimShipped(
  { isRehearsal }: Transaction,
  imageStore: DeployParts['imageStore'],
  { name: stack, services }: StackSpec,
  required: Set<string>,
): void {
  if (isRehearsal) return;
  for (const { name, task } of services) {
    const ids = shippedIds(task);
    if (!required.has(name) || (ids.length > 0 && ids.every((id) => imageStore.has(id)))) continue;
    const advice = 'deploy from a machine that has it, or can build it';
    throw new Refusal(
      'conflict',
      `the manager doesn't have ${task.container.image}, the image of ${stack}_${name}; ${advice}`,
    );
  }
  const claimed = services.flatMap(({ task }) => shippedIds(task));
  // The sweep reads the state only after this deploy is committed or undone.
  if (claimed.length > 0) void imageStore.sweep(claimed);
}

/** Records what a deployed service's containers run, so that the deploy replaces them only if the image differs. */
function recordRunning(
  tx: Transaction,
  { name, spec, job }: Service,
  current: Current | undefined,
  next: TaskSpec,
): void {
  const now = tx.state.services.get(name)?.spec;
  if (!now || !current) return;
  if (pinnedImageOf(spec)) {
    // This deploy read the image before its look-ups. Keeping that image would undo another deploy's pull meanwhile.
    if (namesSameImage(next, spec) && !namesSameImage(now, spec))
      throw new Refusal('conflict', `the image of ${name} was changed during this deploy; deploy again`);
  } else if (current.pinned) {
    if (spec.container.image === next.container.image) pinRunningImage(tx, name, spec, current.pinned);
  } else if (next.imageDigest && !spec.container.imageSource && !job) {
    // A container is not replaced when its spec merely gains a digest, and these containers may run an older image.
    restartServices(tx, [`service/${name}`], 'deploy');
  }
}

/** Records which build context a shipped image came from, so that an unchanged context is not taken for a new build. */
function recordSource({ state }: Transaction, service: string, sent: TaskSpec, next: TaskSpec): void {
  const { sourceHash, shipped } = sent.container.imageSource ?? {};
  const pinned = pinnedImageOf(next);
  const source = sourceHash && shipped?.length && pinned && { service, sourceHash, ids: idsOf(pinned) };
  if (source && !sameContent(source, state.images.sources.get(service))) state.images.sources.put(source);
}

/** Pins each service's image and its platforms. */
export async function resolveImages(parts: StepParts, sent: StackSpec): Promise<Preparation> {
  const { imageStore, registries, logins } = parts;
  const { name: stackName } = sent;
  const { deployed, pulledAtMs, sources, nowMs } = await parts.loop.read((state, nowMs) => ({
    deployed: new Map(state.servicesByStack.of(stackName)),
    pulledAtMs: new Map(Object.entries(state.images.lookups.get(stackName)?.atMs ?? {})),
    sources: new Map(sent.services.map(({ name }) => [name, state.images.sources.get(`${stackName}_${name}`)])),
    nowMs,
  }));
  const images = sent.services.filter(({ task }) => wantsLookUp(task)).map(({ task }) => task.container.image);
  const added = sent.services.filter(({ name }) => !deployed.has(`${stackName}_${name}`));
  const [answers, reports] = await Promise.all([
    registries.forDeploy({ stack: stackName, images, logins }),
    reportsOnNew(parts, sent, added),
  ]);
  const requests = sent.services.map((service) => {
    const { task } = service;
    const name = `${stackName}_${service.name}`;
    const found = wantsLookUp(task) ? answers.get(task.container.image) : undefined;
    const pulls = sent.pull === true || isPullDue(task, pulledAtMs.get(task.container.image) ?? nowMs, nowMs);
    const hasLatest = shippedIds(task).length > 0 || !(found instanceof Error);
    const getsLatest = pulls && hasLatest;
    return { name, sent: service, deployed: deployed.get(name), found, pulls, hasLatest, getsLatest };
  });
  const current = await currentImages(parts, sent, requests, reports);
  const warnings = new Set<string>();
  // A deploy of only some services doesn't reset the time since the other services' images were last pulled.
  const kept = new Set(sent.keep.map((name) => deployed.get(`${stackName}_${name}`)?.spec.container.image));
  const atMs = new Map([...pulledAtMs].filter(([image]) => kept.has(image)));
  const required = new Set<string>();
  const resolved = requests.map((request) => {
    const { name, sent: service, found, pulls, hasLatest } = request;
    const { image, imageSource } = service.task.container;
    const moves = pulls || isNewBuild(service.task, current.get(name), sources.get(service.name));
    const { task, warning } = pin(name, service.task, current.get(name), found, moves);
    if (warning) warnings.add(warning);
    const isSent = imageSource?.shipped?.every(({ id }) => shippedIds(task).includes(id));
    if (isSent && !current.get(name)?.node) required.add(service.name);
    const lastMs = pulls && hasLatest ? nowMs : (pulledAtMs.get(image) ?? nowMs);
    if (imageSource?.refreshMs) atMs.set(image, Math.max(lastMs, atMs.get(image) ?? 0));
    return { ...request, task };
  });
  const stack = { ...sent, services: resolved.map(({ sent: service, task }): ServiceSpec => ({ ...service, task })) };
  await imageStore.recheck(resolved.flatMap(({ task }) => shippedIds(task)));
  const record = (tx: Transaction): void => {
    const { lookups } = tx.state.images;
    claimShipped(tx, imageStore, stack, required);
    recordLogins(tx, parts.vault, stack, logins);
    for (const { name, sent: asked, deployed: service, task, found } of resolved) {
      noteDigest(tx.state, task.container.image, found);
      if (service) recordRunning(tx, service, current.get(name), task);
      recordSource(tx, name, asked.task, task);
    }
    const times = { stack: stackName, atMs: Object.fromEntries(atMs) };
    if (atMs.size === 0) lookups.delete(stackName);
    else if (!sameContent(times, lookups.get(stackName))) lookups.put(times);
  };
  return { stack, warnings: [...warnings], record };
}

/**
 * The paths that the images of these services declare as `VOLUME`, by the service's full name. A service is left
 * out if its image can't be read.
 */
export async function imageVolumesOf(
  { imageStore, registries, logins }: StepParts,
  stack: string,
  services: ServiceSpec[],
): Promise<Map<string, string[]>> {
  const referenceOf = ({ container: { image }, imageDigest }: TaskSpec): string =>
    imageDigest && !image.includes('@') ? `${image}@${imageDigest}` : image;
  const images = services.flatMap(({ task }) =>
    wantsLookUp(task) && shippedIds(task).length === 0 ? referenceOf(task) : [],
  );
  const pulled = await registries.volumes({ stack, images, logins });
  const volumes = new Map<string, string[]>();
  for (const { name, task } of services) {
    const [id] = shippedIds(task);
    const found = id ? await imageStore.volumes(id) : pulled.get(referenceOf(task));
    if (Array.isArray(found)) volumes.set(`${stack}_${name}`, found);
  }
  return volumes;
}
