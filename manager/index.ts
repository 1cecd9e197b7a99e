import type { ManagerOptions, RunningManager } from './host/start.ts';

export type { ManagerOptions, RunningManager };

/** The server and the store are loaded only here, so that importing this file costs a command nothing. */
export async function startManager(options: ManagerOptions): Promise<RunningManager> {
  return (await import('./host/start.ts')).startManager(options);
}
