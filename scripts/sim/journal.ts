import type { Time } from './fakes/time.ts';

export type Invariant =
  | 'memory'
  | 'host-port'
  | 'replica-cap'
  | 'distinct'
  | 'parallelism'
  | 'second-copy'
  | 'global'
  | 'device'
  | 'job'
  | 'data'
  | 'empty-start'
  | 'second-writer'
  | 'data-loss'
  | 'overreach'
  | 'torn-copy'
  | 'split-brain'
  | 'max-lag'
  | 'left-behind'
  | 'needless-stop'
  | 'no-failover'
  | 'no-standby'
  | 'apart'
  | 'acknowledged'
  | 'durable'
  | 'backwards'
  | 'throws'
  | 'missing'
  | 'stray'
  | 'stuck-update';

export interface Violation {
  invariant: Invariant;
  message: string;
}

/** What one run has shown: the situations that it reached, its first violation and, if asked for, its story. */
export class Journal {
  readonly reached = new Set<string>();
  readonly story: string[] | undefined;
  violation: Violation | undefined;
  private readonly time: Time;

  constructor(time: Time, keepsStory: boolean) {
    this.time = time;
    this.story = keepsStory ? [] : undefined;
  }

  /** The line is only worked out when the story is kept. */
  tell(line: () => string): void {
    if (!this.violation) this.story?.push(`${(this.time.elapsedMs / 1000).toFixed(3).padStart(8)} ${line()}`);
  }

  reach(situation: string): void {
    this.reached.add(situation);
  }

  /** It doesn't throw, since the code under test would catch that. */
  violate(invariant: Invariant, message: string): void {
    this.tell(() => `VIOLATION ${invariant}: ${message}`);
    this.violation ??= { invariant, message };
    this.time.halt();
  }
}
