import { sameContent } from '../../shared/util/canonical.ts';
import type { Cancel, Clock } from '../../shared/util/clock.ts';
import { isStopping, isWanted } from '../core/state/queries.ts';
import type { Change, Task } from '../core/state/records.ts';
import type { State } from '../core/state/state.ts';
import type { Container } from './container-json.ts';
import { givenLabelsOf, isServing, type Labels, phaseOf } from './container-status.ts';
import type { SwarmRequest } from './source.ts';

// Keeps Traefik's docker provider from dropping requests during an update. At each event Traefik lists the containers
// and inspects them one by one, and it applies the result at most once in `providersThrottleDuration`.

/**
 * How long Traefik may keep routing to a container after it has read a change: its default throttle of 2 s, 3 s to
 * reload (2 s has been seen on a busy machine), and a second for its last requests.
 */
export const APPLY_MS = 6000;
/** The longest that an update waits for a Traefik that hangs. */
export const READ_TIMEOUT_MS = 15_000;

const DISABLED: Labels = { 'traefik.enable': 'false' };

function routingOf(task: Task): Labels {
  return Object.fromEntries(Object.entries(givenLabelsOf(task)).filter(([name]) => /^traefik\./i.test(name)));
}

function serves(state: State, task: Task): boolean {
  return isServing(phaseOf(task, state.nodes.get(task.nodeId)));
}

/** Without labels, Traefik routes to a container that has a port, unless `exposedByDefault` is off. */
function mayBeRouted(task: Task): boolean {
  const routing = routingOf(task);
  if (routing['traefik.enable'] === 'false') return false;
  const { ports, settings } = task.spec.container;
  return Object.keys(routing).length > 0 || Boolean(ports ?? settings?.expose ?? task.status.details?.exposed);
}

/**
 * Traefik drops a router that two containers define differently, as old and new replicas do while an update changes
 * their labels. So the newest serving task defines a service's routing, and tasks that differ from it are shown as
 * disabled. The returned function is valid for one read of the state.
 */
export function overridesFor(state: State): (task: Task) => Labels | undefined {
  const routings = new Map<string, Labels | undefined>();
  return (task) => {
    const { service } = task.spec;
    if (!routings.has(service)) {
      const newestFirst = state
        .tasksOf(service)
        .filter(isWanted)
        .sort((a, b) => b.serial - a.serial);
      const newest = newestFirst.find((each) => serves(state, each));
      routings.set(service, newest && routingOf(newest));
    }
    const [own, current] = [routingOf(task), routings.get(service)];
    // A task that isn't running may not have reported its image's labels yet, so it is never disabled.
    const isRunning = phaseOf(task, state.nodes.get(task.nodeId)).status === 'running';
    return isRunning && current && !sameContent(own, current) ? DISABLED : undefined;
  };
}

/**
 * The serving tasks that a commit stops, of those for which `isRouted` holds. A service's last serving task is not among
 * them, since waiting for Traefik would only lengthen the outage.
 */
export function leavingService(state: State, changes: readonly Change[], isRouted: (task: Task) => boolean): Task[] {
  const stopping = changes.flatMap((change) => {
    if (change.kind !== 'task' || !change.before || !change.after) return [];
    const { before, after } = change;
    return isStopping(after) && serves(state, before) && isRouted(before) ? [after] : [];
  });
  const services = new Set(stopping.map(({ spec }) => spec.service));
  const staying = new Set([...services].filter((name) => state.tasksOf(name).some((task) => serves(state, task))));
  return stopping.filter(({ spec }) => staying.has(spec.service));
}

export function isTraefik({ client }: SwarmRequest): boolean {
  return client.startsWith('Traefik');
}

/** One answer to `/containers/json`. */
interface List {
  number: number;
  atMs: number;
  byId: Map<string, Container>;
  /** Traefik inspects containers in order, so it has read the whole list once it asks for this one. */
  lastId: string | undefined;
}

/** Tracks the Traefik instances that read containers from this manager, by the machine whose socket each uses. */
export class TraefikClients {
  private readonly state: State;
  private readonly clock: Clock;
  /** The latest list that each machine's Traefik was sent. */
  private readonly lists = new Map<string, List>();
  /** The open streams of container events. */
  private readonly eventStreams = new Set<SwarmRequest>();
  /** Callbacks for when a machine's Traefik has inspected a whole list. */
  private readonly waiters = new Set<(hostname: string, list: List) => void>();
  private listCount = 0;

  constructor(state: State, clock: Clock) {
    this.state = state;
    this.clock = clock;
  }

  noteList(request: SwarmRequest, containers: Container[], atMs: number): void {
    if (!isTraefik(request)) return;
    const byId = new Map(containers.map((each) => [each.id, each]));
    this.lists.set(request.hostname, { number: ++this.listCount, atMs, byId, lastId: containers.at(-1)?.id });
  }

  /**
   * A container as Traefik's latest list had it. If Traefik inspected a new task before a switch and the old task after
   * it, it would find that neither serves, and would answer 404 until its throttle let it read again.
   */
  asListed(request: SwarmRequest, id: string): Container | undefined {
    const list = isTraefik(request) ? this.lists.get(request.hostname) : undefined;
    if (list?.lastId === id) for (const waiter of this.waiters) waiter(request.hostname, list);
    return list?.byId.get(id);
  }

  /**
   * Registers Traefik's stream of events. Traefik opens it after its first list, so it must be sent the events since
   * `listedAtMs`.
   */
  follow(request: SwarmRequest): { listedAtMs: number; stop: Cancel } | undefined {
    if (!isTraefik(request)) return undefined;
    this.eventStreams.add(request);
    const listedAtMs = this.lists.get(request.hostname)?.atMs ?? Infinity;
    return { listedAtMs, stop: () => void this.eventStreams.delete(request) };
  }

  /** Calls `done` once every Traefik that follows events has read the containers as they are now, and has had time to apply that. */
  afterReload(done: () => void): Cancel {
    const { clock, listCount } = this;
    const unread = new Set([...this.eventStreams].map(({ hostname }) => hostname));
    const awaitApplied = (): void => {
      this.waiters.delete(waiter);
      cancelTimer();
      cancelTimer = clock.after(APPLY_MS, done);
    };
    const waiter = (hostname: string, { number }: List): void => {
      if (number > listCount && unread.delete(hostname) && unread.size === 0) awaitApplied();
    };
    let cancelTimer = clock.after(READ_TIMEOUT_MS, awaitApplied);
    this.waiters.add(waiter);
    return () => {
      this.waiters.delete(waiter);
      cancelTimer();
    };
  }

  /** The tasks that a commit stops while Traefik still routes to them. They must keep running until `afterReload`. */
  stillRouted(changes: readonly Change[]): Task[] {
    return this.eventStreams.size === 0 ? [] : leavingService(this.state, changes, mayBeRouted);
  }
}
