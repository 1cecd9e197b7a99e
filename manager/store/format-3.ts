// Upgrades a state that was loaded from format 3, which 0.6.0 wrote.

import { withoutOutput } from '../../shared/model/reasons.ts';
import type { State } from '../core/state/state.ts';

/**
 * In format 3, a task's reason could quote a command's arguments, and so a password. This removes them from every
 * record that a reason is copied to.
 */
export function cleanOldReasons({ tasks, services, revisions, events }: State): void {
  for (const task of [...tasks.values()]) {
    const { status, stopReason, retry } = task;
    if (!status.reason && !stopReason && !retry) continue;
    tasks.put({
      ...task,
      status: { ...status, reason: status.reason && withoutOutput(status.reason) },
      stopReason: stopReason && withoutOutput(stopReason),
      retry: retry && { ...retry, reason: withoutOutput(retry.reason) },
    });
  }
  for (const service of [...services.values()]) {
    const { update } = service;
    if (!update?.failure) continue;
    const failure = { ...update.failure, message: withoutOutput(update.failure.message) };
    services.put({ ...service, update: { ...update, failure } });
  }
  for (const revision of [...revisions.values()]) revisions.put({ ...revision, cause: withoutOutput(revision.cause) });
  for (const event of [...events.values()]) events.put({ ...event, message: withoutOutput(event.message) });
}
