import { setFlagsFromString } from 'node:v8';

/** `berth up` counts as a manager. */
export type Role = 'manager' | 'agent';

/** Left alone, the space for new objects grows to 32 MiB or more in the first busy second. */
const SMALL_HEAP = '--semi-space-growth-factor=1 --optimize-for-size';

const FLAGS: Record<Role, string> = {
  // A manager keeps the optimising compiler, since one small request can have it decide on thousands of tasks.
  manager: SMALL_HEAP,
  // The compilers' code and scratch space take 5 MiB. Maglev is on by default only in newer versions of Node.
  agent: `${SMALL_HEAP} --no-turbofan --no-maglev`,
};

/**
 * Has V8 favour memory over speed. Call it once, before the daemon's code is loaded: Node's manual warns that changing
 * flags in a running program can crash it. They are set from inside so that they hold however the program was started.
 */
export function spareMemory(role: Role): void {
  setFlagsFromString(FLAGS[role]);
}
