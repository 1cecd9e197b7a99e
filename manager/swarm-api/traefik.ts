import { sameContent } from '../../shared/util/canonical.ts';
import type { Cancel, Clock } from '../../shared/util/clock.ts';
import { isStopping, isWanted } from '../core/state/queries.ts';
import type { Change, Task } from '../core/state/records.ts';
import type { State } from '../core/state/state.ts';
import { givenLabelsOf, isServing, type Labels, phaseOf } from './container.ts';
import type { Container } from './container-shapes.ts';
import type { Question } from './source.ts';

// What Traefik's docker provider needs to follow an update. At each event it lists the containers and inspects them one
// by one, and it applies the result at most once in `providersThrottleDuration`.

/**
 * From when Traefik has read a change: its default throttle of 2 s, 3 s to reload, which has taken 2 s on a busy
 * machine, and a second for its last requests.
 */
export const APPLY_MS = 6000;
/** A Traefik that hangs holds up no update for longer. */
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
 * Traefik drops a router that two containers define differently, as old and new replicas do while an update changes their
 * labels. So a service's routing is that of its newest task that serves, and tasks that differ from it are shown disabled.
 * What it gives is for one read of the state.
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
      const leader = newestFirst.find((each) => serves(state, each));
      routings.set(service, leader && routingOf(leader));
    }
    const [own, current] = [routingOf(task), routings.get(service)];
    // One that isn't running may not have its image's labels yet.
    const isRunning = phaseOf(task, state.nodes.get(task.nodeId)).status === 'running';
    return isRunning && current && !sameContent(own, current) ? DISABLED : undefined;
  };
}

function isTraefik({ client }: Question): boolean {
  return client.startsWith('Traefik');
}

/** One answer to `/containers/json`. */
interface List {
  number: number;
  atMs: number;
  byId: Map<string, Container>;
  /** Traefik inspects them in order, so it has read all once it asks for this one. */
  lastId: string | undefined;
}

/** The Traefiks that read containers from this manager. They are told apart by the machine whose socket they use. */
export class TraefikClients {
  private readonly state: State;
  private readonly clock: Clock;
  /** The latest, by hostname. */
  private readonly lists = new Map<string, List>();
  /** The open streams of container events. */
  private readonly followers = new Set<Question>();
  /** Each is told when a machine's Traefik has read a list to its end. */
  private readonly waiters = new Set<(hostname: string, list: List) => void>();
  private listCount = 0;

  constructor(state: State, clock: Clock) {
    this.state = state;
    this.clock = clock;
  }

  noteList(question: Question, containers: Container[], atMs: number): void {
    if (!isTraefik(question)) return;
    const byId = new Map(containers.map((each) => [each.id, each]));
    this.lists.set(question.hostname, { number: ++this.listCount, atMs, byId, lastId: containers.at(-1)?.id });
  }

  /**
   * A container as Traefik's latest list had it. If it inspected a new task before a switch and the old one after, it
   * would find that neither serves, and answer 404 until its throttle let it look again.
   */
  asListed(question: Question, id: string): Container | undefined {
    const list = isTraefik(question) ? this.lists.get(question.hostname) : undefined;
    if (list?.lastId === id) for (const waiter of this.waiters) waiter(question.hostname, list);
    return list?.byId.get(id);
  }

  /** For a stream of container events. Traefik opens it after its first list, so it is owed the events since `listedAtMs`. */
  follow(question: Question): { listedAtMs: number; stop: Cancel } | undefined {
    if (!isTraefik(question)) return undefined;
    this.followers.add(question);
    const listedAtMs = this.lists.get(question.hostname)?.atMs ?? Infinity;
    return { listedAtMs, stop: () => void this.followers.delete(question) };
  }

  /** Calls `done` once every Traefik that follows events has read the containers as they are now, and has had time to apply that. */
  afterReload(done: () => void): Cancel {
    const { clock, listCount } = this;
    const unread = new Set([...this.followers].map(({ hostname }) => hostname));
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

  /**
   * The tasks that a commit has told to stop, and that must answer until `afterReload`, since a Traefik still sends to
   * them. A service's last serving task is not among them: its wait would only make the gap longer.
   */
  stillRouted(changes: readonly Change[]): Task[] {
    if (this.followers.size === 0) return [];
    const { state } = this;
    const leaving = changes.flatMap((change) => {
      if (change.kind !== 'task' || !change.before || !change.after) return [];
      const { before, after } = change;
      return isStopping(after) && serves(state, before) && mayBeRouted(before) ? [after] : [];
    });
    const services = new Set(leaving.map(({ spec }) => spec.service));
    const staying = new Set([...services].filter((name) => state.tasksOf(name).some((task) => serves(state, task))));
    return leaving.filter(({ spec }) => staying.has(spec.service));
  }
}
