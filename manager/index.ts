import type { Plan } from '../shared/api.ts';
import type { StackSpec } from '../shared/model/spec.ts';
import type { ManagerOptions, RunningManager } from './host/start.ts';

export type { ManagerOptions, RunningManager };

/** The server and the store are loaded only here, so that importing this file costs a command nothing. */
export async function startManager(options: ManagerOptions): Promise<RunningManager> {
  return (await import('./host/start.ts')).startManager(options);
}

/** Plans on made-up nodes, as `node ls --json` prints them. Throws InputError with the JSON path of what is wrong. */
export async function planOffline(stack: StackSpec, nodes: unknown): Promise<Plan> {
  return (await import('./plan/offline.ts')).planOffline(stack, nodes);
}
