import type { SavedState } from '../../../agent/util/saved-state.ts';
import type { Entry, Store, Write } from '../../../manager/store/store.ts';
import type { Dice } from '../dice.ts';
import { type Life, Spell, type Time } from './time.ts';

export const DISK_FULL = new Error('no space left on the device');

export type CrashPoint = 'before-flush' | 'after-flush';

export interface DiskListener {
  flushed(writes: Write[]): void;
  failed(): void;
}

/** The manager's disk. It outlives the managers that use it. */
export class Disk {
  readonly full: Spell;
  readonly slow: Spell;
  /** Springs in the next commit. */
  trap: { at: CrashPoint; spring(): void } | undefined;
  private readonly entries = new Map<string, string>();
  private readonly dice: Dice;
  private readonly listener: DiskListener;

  constructor(time: Time, dice: Dice, listener: DiskListener) {
    this.dice = dice;
    this.listener = listener;
    this.full = new Spell(time);
    this.slow = new Spell(time);
  }

  copy(prefix = ''): Entry[] {
    return [...this.entries]
      .filter(([key]) => key.startsWith(prefix))
      .sort(([a], [b]) => (a < b ? -1 : 1))
      .map(([key, value]) => ({ key, value }));
  }

  /** The manager must be dead. */
  replace(entries: Entry[]): void {
    this.entries.clear();
    this.flush(entries);
  }

  open(life: Life): Store {
    return {
      range: async (prefix) => this.copy(prefix),
      commit: (writes) =>
        new Promise((resolve, reject) => {
          life.after(this.slow.isOn ? this.dice.between(200, 3000) : this.dice.between(1, 30), () => {
            const { trap } = this;
            if (this.full.isOn) {
              this.listener.failed();
              return reject(DISK_FULL);
            }
            if (trap?.at !== 'before-flush') this.flush(writes);
            this.trap = undefined;
            if (trap) trap.spring();
            else resolve();
          });
        }),
      close: async () => undefined,
    };
  }

  private flush(writes: Write[]): void {
    for (const { key, value } of writes) {
      if (value === undefined) this.entries.delete(key);
      else this.entries.set(key, value);
    }
    this.listener.flushed(writes);
  }
}

/** An agent's folder. A write that its death interrupts is lost. */
export function agentFolder(files: Map<string, string>, life: Life, dice: Dice): SavedState {
  return {
    pathOf: (file) => file,
    read: async (file) => files.get(file),
    write: (file, text) => life.sleep(dice.between(1, 60)).then(() => void files.set(file, text)),
    remove: async (file) => void files.delete(file),
  };
}
