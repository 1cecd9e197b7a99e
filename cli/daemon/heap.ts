// V8 flags that keep a daemon's memory small.
import { setFlagsFromString } from 'node:v8';

/** `berth up` counts as a manager. */
export type Role = 'manager' | 'agent';

/**
 * By default, V8's space for new objects grows to 32 MiB or more in the first busy second. Sparkplug's machine code
 * takes 3 MiB, and is never freed.
 */
const SMALL_HEAP = '--semi-space-growth-factor=1 --optimize-for-size --no-sparkplug';

const FLAGS: Record<Role, string> = {
  // A manager keeps the optimising compiler, because one small request can make it schedule thousands of tasks.
  manager: SMALL_HEAP,
  // The optimising compilers cost an agent 5 MiB. Maglev is on by default only in newer versions of Node.
  agent: `${SMALL_HEAP} --no-turbofan --no-maglev`,
};

/**
 * Call this once, before the daemon's code is loaded: Node's manual warns that changing flags in a running program can
 * crash it. The flags are set here, and not on the command line, so that they apply however Berth was started.
 */
export function favourMemoryOverSpeed(role: Role): void {
  setFlagsFromString(FLAGS[role]);
}
