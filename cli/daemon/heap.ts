// The V8 flags of each kind of daemon, which trade memory against speed.
import { setFlagsFromString } from 'node:v8';

/** The command that a process runs. */
export type Role = 'up' | 'manager' | 'agent' | 'ui';

/**
 * By default, V8's space for new objects grows to 32 MiB or more in the first busy second. Sparkplug's machine code
 * takes 3 MiB, and is never freed.
 */
const SMALL_HEAP = '--semi-space-growth-factor=1 --optimize-for-size --no-sparkplug';

const FLAGS: Record<Role, string> = {
  // `berth up` keeps the optimising compiler, because one small request can make it schedule thousands of tasks.
  up: SMALL_HEAP,
  // A manager with no agent may have thousands of nodes, and with a small heap would spend much of its time collecting
  // garbage. By default its heap could grow fourfold between two collections.
  manager: '--heap-growing-percent=50 --no-sparkplug',
  // The optimising compilers cost an agent 5 MiB. Maglev is on by default only in newer versions of Node.
  agent: `${SMALL_HEAP} --no-turbofan --no-maglev`,
  ui: SMALL_HEAP,
};

/**
 * Call this once, before the daemon's code is loaded: Node's manual warns that changing flags in a running program can
 * crash it. The flags are set here, and not on the command line, so that they apply however Berth was started.
 */
export function setHeapFlags(role: Role): void {
  setFlagsFromString(FLAGS[role]);
}
