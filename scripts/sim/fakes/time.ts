import crypto from 'node:crypto';
import { syncBuiltinESMExports } from 'node:module';
import type { Cancel, Clock } from '../../../shared/util/clock.ts';

const START_MS = Date.UTC(2030, 0, 1);
/** More than this at one instant is a loop that real time would never get out of either. */
const MAX_EVENTS_AT_ONCE = 10_000;

interface Timer {
  atMs: number;
  callback(): void;
}

/** The one clock of a run. It jumps from each timer to the next. */
export class Time {
  elapsedMs = 0;
  /** The latest first. There are a few dozen at most, so an array beats a heap. */
  private readonly timers: Timer[] = [];
  private isHalted = false;

  get nowMs(): number {
    return START_MS + this.elapsedMs;
  }

  after(delayMs: number, callback: () => void): Cancel {
    const { timers } = this;
    const timer = { atMs: this.elapsedMs + Math.max(0, Math.ceil(delayMs)), callback };
    let index = timers.length;
    for (; index > 0 && (timers[index - 1] as Timer).atMs <= timer.atMs; index--)
      timers[index] = timers[index - 1] as Timer;
    timers[index] = timer;
    return () => {
      const found = timers.indexOf(timer);
      if (found >= 0) timers.splice(found, 1);
    };
  }

  halt(): void {
    this.isHalted = true;
  }

  /** Fires timers in order. Node runs a tick only when no promise can go further, so each timer's effects are whole. */
  pass(spanMs: number): Promise<void> {
    const endMs = this.elapsedMs + spanMs;
    let atOnce = 0;
    return new Promise((resolve, reject) => {
      const settle = (): void => process.nextTick(step);
      const step = (): void => {
        const timer = this.timers.at(-1);
        if (this.isHalted || !timer || timer.atMs > endMs) {
          if (!this.isHalted) this.elapsedMs = endMs;
          resolve();
          return;
        }
        this.timers.pop();
        atOnce = timer.atMs === this.elapsedMs ? atOnce + 1 : 0;
        this.elapsedMs = timer.atMs;
        try {
          if (atOnce > MAX_EVENTS_AT_ONCE) throw new Error('timers keep firing while no time passes');
          timer.callback();
          void SETTLED.then(settle);
        } catch (error) {
          reject(error);
        }
      };
      void SETTLED.then(settle);
    });
  }
}

const SETTLED = Promise.resolve();

/** One run of a daemon. Once it is dead no timer of its fires and nothing answers it, so it does nothing more. */
export class Life implements Clock {
  isAlive = true;
  private readonly time: Time;
  private readonly bornMs: number;

  constructor(time: Time) {
    this.time = time;
    this.bornMs = time.elapsedMs;
  }

  nowMs(): number {
    return this.time.nowMs;
  }

  monotonicMs(): number {
    return this.time.elapsedMs - this.bornMs;
  }

  after(delayMs: number, callback: () => void): Cancel {
    return this.time.after(delayMs, () => this.isAlive && callback());
  }

  sleep(delayMs: number): Promise<void> {
    return new Promise((resolve) => this.after(delayMs, resolve));
  }
}

/** A fault that lasts for a while. Spells that overlap run together. */
export class Spell {
  private readonly time: Time;
  private readonly onEnd: () => void;
  private endMs = 0;
  private cancel: Cancel | undefined;

  constructor(time: Time, onEnd: () => void = () => undefined) {
    this.time = time;
    this.onEnd = onEnd;
  }

  get isOn(): boolean {
    return this.cancel !== undefined;
  }

  cast(forMs: number): void {
    this.endMs = Math.max(this.endMs, this.time.elapsedMs + forMs);
    this.cancel?.();
    this.cancel = this.time.after(this.endMs - this.time.elapsedMs, () => {
      this.cancel = undefined;
      this.onEnd();
    });
  }
}

/**
 * For the manager's API, which takes its deadlines from `AbortSignal.timeout`, a restore's epoch from `Date.now`, and the
 * ids of staging areas and transfers from `randomUUID`.
 */
export async function withSimulatedGlobals<Result>(
  time: Time,
  managerClock: () => Clock | undefined,
  work: () => Promise<Result>,
): Promise<Result> {
  const [{ timeout }, { now }, { randomUUID }] = [AbortSignal, Date, crypto];
  let ids = 0;
  crypto.randomUUID = () => `${String(++ids).padStart(8, '0')}-0000-4000-8000-000000000000`;
  syncBuiltinESMExports();
  Date.now = () => time.nowMs;
  AbortSignal.timeout = (delayMs) => {
    const deadline = new AbortController();
    managerClock()?.after(delayMs, () => deadline.abort(TIMED_OUT));
    return deadline.signal;
  };
  try {
    return await work();
  } finally {
    AbortSignal.timeout = timeout;
    Date.now = now;
    crypto.randomUUID = randomUUID;
    syncBuiltinESMExports();
  }
}

const TIMED_OUT = new Error('it timed out');
