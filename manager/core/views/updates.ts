import type { Service } from '../state/records.ts';

/** What went wrong with a service's latest update, if anything did. */
export function updateMessage({ update }: Service): string | undefined {
  if (!update?.failure) return undefined;
  if (update.state === 'paused') return `the ${update.kind} is paused: ${update.failure.message}`;
  return `the update ${update.state === 'completed' ? 'was' : 'is being'} rolled back: ${update.failure.message}`;
}

export function updateWarnings({ name, update }: Service): string[] {
  if (!update?.stopFirst) return [];
  return [`${name}: start-first has no room to overlap, so it goes stop-first (${update.stopFirst})`];
}
