// The rules for which of a container's ports count, and for how long a missing one is waited for.
import { type Listeners, MAX_LISTENERS } from '../../../shared/model/listeners.ts';
import type { Socket } from './sockets.ts';

/** How long after its start a container is waited for. A release that no longer listens is delayed by this much. */
export const MIN_PATIENCE_MS = 120_000;
/** This is shorter than an update's deadline for a start, so that the wait never fails an update. */
export const MAX_PATIENCE_MS = 480_000;
/** How long a port that nothing declares is waited for, after the container has opened others in its place. */
export const MOVED_PATIENCE_MS = 10_000;
/** The kernel picks a port from here on when a program asks for any, so such a port differs at each start. */
const FIRST_EPHEMERAL_PORT = 32_768;

/** The ports that the Compose file, the image or a proxy's labels name. */
export type Declared = ReadonlySet<string>;

function isEphemeral(port: string, declared: Declared): boolean {
  return Number.parseInt(port, 10) >= FIRST_EPHEMERAL_PORT && !declared.has(port);
}

/**
 * The ports at which other hosts reach a container. In a namespace that it shares with the host or another container,
 * only the declared ports are taken to be its own. A UDP socket on an ephemeral port is a client's, such as a resolver's.
 */
export function reachablePorts(sockets: Socket[], declared: Declared, sharesNamespace: boolean): string[] {
  const counts = (port: string): boolean =>
    sharesNamespace ? declared.has(port) : !(port.endsWith('/udp') && isEphemeral(port, declared));
  const ports = new Set(sockets.flatMap(({ port, isLoopback }) => (!isLoopback && counts(port) ? port : [])));
  const rank = (port: string): number => Number.parseInt(port, 10) - (declared.has(port) ? 65_536 : 0);
  return [...ports].sort((a, b) => rank(a) - rank(b) || (a < b ? -1 : 1)).slice(0, MAX_LISTENERS);
}

/** The expected ports that aren't open. Any ephemeral port stands in for one other. */
export function missingPorts(expected: string[], open: string[], declared: Declared): string[] {
  let standIns = open.filter((port) => isEphemeral(port, declared) && !expected.includes(port)).length;
  return expected.filter((port) => !open.includes(port) && !(isEphemeral(port, declared) && standIns-- > 0));
}

/** How long after its start a container may take to open the expected ports. `seen` is what it has opened so far. */
export function patienceMs(expected: Listeners, seen: Listeners, declared: Declared): number {
  const fullMs = Math.min(Math.max(2 * (expected.afterMs ?? 0), MIN_PATIENCE_MS), MAX_PATIENCE_MS);
  const hasMoved =
    !missingPorts(expected.ports, seen.ports, declared).some((port) => declared.has(port)) &&
    seen.ports.some((port) => declared.has(port) || !(expected.ports.includes(port) || isEphemeral(port, declared)));
  return hasMoved ? Math.min(fullMs, (seen.afterMs ?? 0) + MOVED_PATIENCE_MS) : fullMs;
}
