// The change hook for images. It remembers the image of a removed service, keeps a pinned image through a rollback, and
// drops registry logins that nothing needs.

import { fullName } from '../../../shared/model/image-reference.ts';
import { loginKey } from '../state/images.ts';
import type { Change, Service } from '../state/records.ts';
import type { State } from '../state/state.ts';
import type { Transaction } from '../state/transaction.ts';
import { pinnedImageOf } from './pinning.ts';
import { writtenBy } from './previous.ts';
import { awaitsPin, pinRunningImage } from './running.ts';
import { registryOf, servicesWithData, taskSpecsOfStack } from './uses.ts';

/** How long the image of a removed service that left no data is remembered. */
const STATELESS_MEMORY_MS = 30 * 24 * 3_600_000;

/** Drops a stack's cached look-ups once it has no services, and each login that none of its releases pulls with. */
function dropUnused(state: State, stack: string): void {
  const { logins, loginsByStack, lookups } = state.images;
  if (state.servicesByStack.of(stack).size === 0) lookups.delete(stack);
  if (loginsByStack.of(stack).size === 0) return;
  const used = new Set(taskSpecsOfStack(state, stack).map(registryOf));
  for (const login of [...loginsByStack.of(stack).values()]) {
    if (!used.has(login.registry)) logins.delete(loginKey(login));
  }
}

/** Remembers a removed service's image, so that deploying it again doesn't start a newer one on its data. */
function rememberImage({ state, nowMs }: Transaction, { name: service, spec }: Service): void {
  const pinned = pinnedImageOf(spec);
  if (pinned && !state.services.get(service))
    state.images.last.put({
      service,
      image: spec.container.image,
      pinned,
      data: writtenBy(spec),
      removedAtMs: nowMs,
    });
}

function forgetOldImages({ state, nowMs }: Transaction): void {
  const { last, sources } = state.images;
  const old = [...last.values()].filter(
    ({ data, removedAtMs }) => data.length === 0 && nowMs - removedAtMs > STATELESS_MEMORY_MS,
  );
  const withData = old.length > 0 ? servicesWithData(state) : undefined;
  for (const { service } of old.filter((each) => !withData?.has(each.service))) {
    last.delete(service);
    sources.delete(service);
    state.images.autoUpdates.delete(service);
  }
}

/**
 * Pins the image again after a rollback to a revision from before the tag was pinned. Each node would otherwise resolve
 * the tag for itself.
 */
function keepPinned(tx: Transaction, { spec: earlier }: Service, { name, spec }: Service): void {
  const pinned = earlier !== spec && awaitsPin(spec) && !spec.container.imageSource?.repin && pinnedImageOf(earlier);
  if (pinned && fullName(earlier.container.image) === fullName(spec.container.image))
    pinRunningImage(tx, name, spec, pinned);
}

export function onImageChanges(tx: Transaction, changes: Change[]): void {
  const { state } = tx;
  const stacks = new Set<string>();
  for (const change of changes) {
    if (change.kind === 'service') {
      const { key, before, after } = change;
      if (before && after) keepPinned(tx, before, after);
      else if (before) rememberImage(tx, before);
      else if (state.services.get(key)) state.images.last.delete(key);
    }
    const isGone = (change.kind === 'revision' || change.kind === 'service') && !change.after;
    if (isGone && change.before) stacks.add(change.before.stack);
  }
  for (const stack of stacks) dropUnused(state, stack);
  if (changes.some(({ kind, after }) => kind === 'service' && !after)) forgetOldImages(tx);
}
