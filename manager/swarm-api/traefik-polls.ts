import type { Cancel, Clock } from '../../shared/util/clock.ts';
import type { Change, Task } from '../core/state/records.ts';
import type { State } from '../core/state/state.ts';
import type { SwarmRequest } from './source.ts';
import { APPLY_MS, isTraefik, leavingService, READ_TIMEOUT_MS } from './traefik.ts';

// Keeps Traefik's swarm provider from dropping requests during an update. It follows no events: at each poll it lists
// the services and then each one's tasks, and it routes to those tasks until the next poll.

/** Traefik's default `refreshSeconds`. */
export const DEFAULT_POLL_MS = 15_000;
/** A longer gap between two polls is taken for a time in which Traefik was down. */
const MAX_POLL_MS = 60_000;
/** Stands for a Traefik that polled the previous leader, until one polls this manager or has had the time to. */
const UNHEARD = '*';

/** The provider routes by `deploy.labels`. With `lbswarm` it routes to the virtual address, which needs no poll. */
function routesToTasks(state: State, { spec }: Task): boolean {
  const labels = Object.entries(state.services.get(spec.service)?.labels ?? {})
    .map(([name, value]) => `${name}=${value}`.toLowerCase())
    .filter((label) => label.startsWith('traefik.'));
  const isExempt = (label: string): boolean => /^traefik\.(enable=false|(swarm|docker)\.lbswarm=true)$/.test(label);
  return labels.length > 0 && !labels.some(isExempt);
}

/** Tracks the Traefik instances that poll this manager for tasks, by the machine whose socket each uses. */
export class TraefikPolls {
  private readonly state: State;
  private readonly clock: Clock;
  /** When each machine's Traefik last began a poll, and when it counts as gone unless it has begun another. */
  private readonly polls = new Map<string, { atMs: number; goneAtMs: number }>();
  /** Callbacks for when a machine's Traefik has listed a service's tasks. */
  private readonly waiters = new Set<(hostname: string, service: string) => void>();

  constructor(state: State, clock: Clock) {
    this.state = state;
    this.clock = clock;
    const atMs = clock.monotonicMs();
    this.polls.set(UNHEARD, { atMs, goneAtMs: atMs + DEFAULT_POLL_MS });
  }

  /** Notes a request for the list of services, which begins a poll. */
  notePoll(request: SwarmRequest): void {
    if (!isTraefik(request)) return;
    const atMs = this.clock.monotonicMs();
    const gapMs = atMs - (this.polls.get(request.hostname)?.atMs ?? atMs);
    const intervalMs = Math.min(Math.max(gapMs, DEFAULT_POLL_MS), MAX_POLL_MS);
    this.polls.delete(UNHEARD);
    this.polls.set(request.hostname, { atMs, goneAtMs: atMs + intervalMs + READ_TIMEOUT_MS });
  }

  /** Notes an answer with tasks. Call this in the read that selected them. */
  noteTasks(request: SwarmRequest, tasks: Task[]): void {
    if (!isTraefik(request)) return;
    for (const waiter of this.waiters) for (const { spec } of tasks) waiter(request.hostname, spec.service);
  }

  /** The tasks that a commit stops while Traefik still routes to them. They must keep running until `afterPoll`. */
  stillRouted(changes: readonly Change[]): Task[] {
    if (this.pollers().length === 0) return [];
    return leavingService(this.state, changes, (task) => routesToTasks(this.state, task));
  }

  /** The same for the tasks that the previous leader stopped, and whose containers are still up. */
  inherited(): Task[] {
    const { stoppingByService } = this.state;
    const stopping = [...stoppingByService.names()].flatMap((name) => [...stoppingByService.of(name).values()]);
    return stopping.filter((task) => task.status.up && routesToTasks(this.state, task));
  }

  /** Calls `done` once every Traefik has listed the tasks of these tasks' services again, and has had time to apply that. */
  afterPoll(tasks: Task[], done: () => void): Cancel {
    const { clock } = this;
    const pollers = this.pollers();
    const unread = new Set(pollers.flatMap(({ hostname }) => tasks.map(({ spec }) => `${hostname} ${spec.service}`)));
    const awaitApplied = (): void => {
      this.waiters.delete(waiter);
      cancelTimer();
      cancelTimer = clock.after(APPLY_MS, done);
    };
    const waiter = (hostname: string, service: string): void => {
      for (const reader of [hostname, UNHEARD]) unread.delete(`${reader} ${service}`);
      if (unread.size === 0) awaitApplied();
    };
    let cancelTimer = clock.after(Math.max(0, ...pollers.map(({ leftMs }) => leftMs)), awaitApplied);
    this.waiters.add(waiter);
    return () => {
      this.waiters.delete(waiter);
      cancelTimer();
    };
  }

  /** The machines whose Traefik still polls, and how long each has left to begin its next poll. */
  private pollers(): { hostname: string; leftMs: number }[] {
    return [...this.polls]
      .map(([hostname, { goneAtMs }]) => ({ hostname, leftMs: goneAtMs - this.clock.monotonicMs() }))
      .filter(({ leftMs }) => leftMs > 0);
  }
}
