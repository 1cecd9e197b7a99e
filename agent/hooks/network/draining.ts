// Connection draining: asks conntrack whether a task that is about to stop still has connections.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { programEnv } from '../../util/child-env.ts';

/** The pause before each check. Most requests are short, and each check makes the kernel scan all of its flows. */
const PAUSES_MS = [0, 25, 75, 150, 300];

/** Only TCP shows that a connection has ended. Any other flow counts as open for as long as the kernel remembers it. */
export function isOpen(flow: string): boolean {
  return !/^tcp\s+\d+\s+\d+\s+(TIME_WAIT|CLOSE)\s/.test(flow);
}

/**
 * Reads line by line, because a busy task leaves megabytes of closed flows. A failed listing counts as an open flow.
 */
async function hasOpenFlow(address: string, signal: AbortSignal): Promise<boolean> {
  const args = ['-L', '-f', 'ipv4', '--reply-src', address];
  const child = spawn('conntrack', args, { env: programEnv(), signal, stdio: ['ignore', 'pipe', 'ignore'] });
  let isFound = false;
  createInterface({ input: child.stdout }).on('line', (flow) => {
    if (isFound || !isOpen(flow)) return;
    isFound = true;
    child.kill();
  });
  const [code] = await once(child, 'close');
  return isFound || code !== 0;
}

/** Whether all the connections that this host has seen to these addresses have ended, now or within half a second. */
export async function awaitDrained(addresses: string[], signal: AbortSignal): Promise<boolean> {
  const left = [...addresses];
  for (const pauseMs of PAUSES_MS) {
    await sleep(pauseMs, undefined, { signal });
    while (left[0] !== undefined && !(await hasOpenFlow(left[0], signal))) left.shift();
    if (left.length === 0) return true;
  }
  return false;
}
