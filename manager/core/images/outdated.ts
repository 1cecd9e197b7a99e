// Compares the images that services run with what their registries last said.

import type { OutdatedImage } from '../../../shared/api/stacks.ts';
import { fullName, parseReference } from '../../../shared/model/image-reference.ts';
import type { ImageCheck } from '../state/images.ts';
import type { Service } from '../state/records.ts';
import type { State } from '../state/state.ts';
import type { Transaction } from '../state/transaction.ts';
import type { Found } from './pinning.ts';
import { registryOf } from './uses.ts';
import { retagged } from './versions.ts';

/** Whether a service's image is a registry's tag. Built images and those named by a digest never change. */
export function followsTag({ spec }: Service): boolean {
  const { image } = spec.container;
  return registryOf(spec) !== undefined && !image.includes('@');
}

/** Stores the results of a check, and forgets the images that no service runs any more. */
export function recordChecks({ state }: Transaction, checks: ImageCheck[]): void {
  const table = state.images.checks;
  const used = new Set([...state.services.values()].map(({ spec }) => fullName(spec.container.image)));
  for (const check of checks) table.put(check.error ? { ...table.get(check.image), ...check } : check);
  for (const image of [...table.keys()]) if (!used.has(image)) table.delete(image);
}

/** Undefined for a service whose image is up to date or has not been checked. */
export function outdatedImageOf(state: State, service: Service): OutdatedImage | undefined {
  const { imageDigest, container } = service.spec;
  const check =
    state.images.checks.size > 0 && followsTag(service) && state.images.checks.get(fullName(container.image));
  if (!check) return undefined;
  const tagMoved = imageDigest !== undefined && (check.digest ?? imageDigest) !== imageDigest;
  const { patch, minor, major } = check.newer ?? {};
  const newerTags = [...new Set([patch, minor, major])].filter((tag) => tag !== undefined);
  const unpinned = imageDigest ? undefined : 'its image is not pinned to a digest; "berth deploy --pull" pins it';
  const error = check.error ?? unpinned ?? null;
  if (!tagMoved && newerTags.length === 0 && !error) return undefined;
  const { tried = [], movedTo = [] } = state.images.autoUpdates.get(service.name) ?? {};
  const triedTags = newerTags.filter((tag) => movedTo.includes(retagged(container.image, tag)));
  if (tagMoved && tried.includes(check.digest ?? '')) triedTags.unshift(parseReference(container.image).version);
  return {
    service: service.name,
    image: container.image,
    digest: imageDigest ?? null,
    latestDigest: check.digest ?? null,
    tagMoved,
    newerTags,
    autoUpdate: service.autoUpdate ?? null,
    triedTags,
    error,
    checkedAt: new Date(check.atMs).toISOString(),
  };
}

/** As `outdatedImageOf`, but only if there is something newer. */
export function newerImageOf(state: State, service: Service): OutdatedImage | undefined {
  const outdated = outdatedImageOf(state, service);
  return outdated?.tagMoved || outdated?.newerTags.length ? outdated : undefined;
}

/**
 * Notes a digest that a deploy or an update has just got for a tag. Otherwise a check from before would show the
 * service as outdated by an older image.
 */
export function noteDigest(state: State, image: string, found: Found): void {
  const check = state.images.checks.get(fullName(image));
  if (check && found && !(found instanceof Error) && found.digest !== check.digest)
    state.images.checks.put({ ...check, digest: found.digest });
}
