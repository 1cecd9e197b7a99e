import type { Listeners } from '../../../shared/model/listeners.ts';
import type { Cancel } from '../../../shared/util/clock.ts';
import { formatDuration } from '../../../shared/util/quantity.ts';
import type { HostContext } from '../context.ts';
import { type Declared, MAX_PATIENCE_MS, MIN_PATIENCE_MS, missingPorts, patienceMs, reachablePorts } from './ports.ts';
import type { ContainerSockets, Socket } from './sockets.ts';

const MIN_PAUSE_MS = 50;
/** The longest pause while the task waits for a port, and how often all its sockets are then listed. */
const MAX_WAITING_PAUSE_MS = 1000;
const SHOWN_PORTS = 4;

export type WatchParts = Pick<HostContext, 'clock' | 'log' | 'reportsChanged'>;

/** One run of a task's container. */
export interface Run {
  taskId: string;
  sockets: Pick<ContainerSockets, 'read'>;
  /** How long the container had been running when the watch began. */
  ageMs: number;
  /** The container was started before this agent, so it may be serving already. */
  isAdopted: boolean;
  sharesNamespace: boolean;
  declared: Declared;
  /** What the container has to listen on before its task is up. */
  expected: Listeners;
}

/**
 * Watches one run of a container open its ports. The pauses between looks grow, and the watch ends once every declared
 * port is open, or at the latest after MAX_PATIENCE_MS.
 */
export class ListenerWatch {
  /** False until the first look has ended. */
  hasLooked = false;
  /** Undefined if the container's sockets can't be read. Nothing is waited for then. */
  seen: Listeners | undefined;
  /** Set while an expected port is waited for, in words for the user. Once cleared, it is never set again. */
  waitReason: string | undefined;
  /** The container listens on nothing, and is young enough that it still may. */
  mayYetListen = false;
  private readonly parts: WatchParts;
  private readonly run: Run;
  private readonly startedAtMs: number;
  private sockets: Socket[] = [];
  /** The container's age when all its sockets were last listed. */
  private listedAtMs = 0;
  private cancelLook: Cancel | undefined;
  private isStopped = false;

  constructor(parts: WatchParts, run: Run) {
    this.parts = parts;
    this.run = run;
    this.startedAtMs = parts.clock.monotonicMs() - run.ageMs;
    void this.look();
  }

  stop(): void {
    this.isStopped = true;
    this.cancelLook?.();
  }

  private ageMs(): number {
    return Math.round(this.parts.clock.monotonicMs() - this.startedAtMs);
  }

  private async look(): Promise<void> {
    const { clock, log, reportsChanged } = this.parts;
    const outcome = (): string => JSON.stringify([this.hasLooked, this.seen, this.waitReason, this.mayYetListen]);
    const before = outcome();
    const listsAtMs = this.waitReason ? this.listedAtMs + MAX_WAITING_PAUSE_MS : Math.max(4 * this.listedAtMs, 1000);
    const isThorough = this.ageMs() >= listsAtMs;
    if (isThorough) this.listedAtMs = this.ageMs();
    const sockets = await this.run.sockets.read(isThorough).catch((error: unknown) => {
      log.debug({ task: this.run.taskId, err: error }, "a container's sockets can't be read");
    });
    if (this.isStopped) return;
    if (sockets) this.note(sockets);
    if (this.seen) {
      if (!this.hasLooked || this.waitReason) this.waitReason = this.reasonToWait(this.seen);
      this.mayYetListen = this.seen.ports.length === 0 && this.ageMs() < MIN_PATIENCE_MS;
    }
    this.hasLooked = true;
    const pauseMs = this.pauseMs();
    if (pauseMs !== undefined) this.cancelLook = clock.after(Math.max(pauseMs, MIN_PAUSE_MS), () => void this.look());
    if (outcome() !== before) reportsChanged();
  }

  private note(sockets: Socket[]): void {
    const { declared, sharesNamespace, isAdopted, expected } = this.run;
    const ports = reachablePorts(sockets, declared, sharesNamespace);
    const known = this.seen?.ports ?? [];
    this.sockets = sockets;
    // A program that has closed all its ports is on its way out, and its next run is expected to open them again.
    if (ports.length === 0) this.seen ??= { ports };
    else if (ports.every((port) => known.includes(port))) this.seen = { ...this.seen, ports };
    else this.seen = { ports, afterMs: isAdopted && !this.hasLooked ? expected.afterMs : this.ageMs() };
  }

  private reasonToWait(seen: Listeners): string | undefined {
    const { taskId, expected, declared, isAdopted } = this.run;
    const missing = missingPorts(expected.ports, seen.ports, declared);
    // A restart of the agent must not take a container out of service.
    if (missing.length === 0 || (isAdopted && !this.hasLooked && seen.ports.length > 0)) return undefined;
    const limitMs = patienceMs(expected, seen, declared);
    const more = missing.length > SHOWN_PORTS ? ` and ${missing.length - SHOWN_PORTS} more` : '';
    const ports = `${missing.slice(0, SHOWN_PORTS).join(', ')}${more}`;
    if (this.ageMs() >= limitMs) {
      this.parts.log.warn({ task: taskId }, `the task counts as up, though it doesn't listen on ${ports}`);
      return undefined;
    }
    const isLocal = this.sockets.some(({ port, isLoopback }) => isLoopback && missing.includes(port));
    const limit = formatDuration(Math.round(limitMs / 1000) * 1000);
    return `waiting up to ${limit} for it to listen on ${ports}${isLocal ? '; so far it listens only on loopback' : ''}`;
  }

  /** Undefined if the watch is over. */
  private pauseMs(): number | undefined {
    const { seen, run } = this;
    const ageMs = this.ageMs();
    if (this.waitReason) return Math.min(ageMs / 20, MAX_WAITING_PAUSE_MS);
    if (!seen || ageMs >= MAX_PATIENCE_MS) return undefined;
    const hasAll = [...run.declared].every((port) => seen.ports.includes(port));
    if (hasAll && (run.declared.size > 0 || run.sharesNamespace)) return undefined;
    // A container that listens and lacks no declared port has probably finished starting.
    return hasAll && seen.ports.length > 0 ? ageMs : ageMs / 3;
  }
}
