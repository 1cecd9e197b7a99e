import { z } from 'zod';
import { KeyedMutex } from '../../shared/util/keyed-mutex.ts';
import type { SavedState } from './saved-state.ts';

/**
 * A map that is kept in a JSON file, such as a task hook's record of what it must undo. A change shows in `all` only
 * once it is on disk. The file is removed with its last entry.
 */
export class PersistentMap<Entry> {
  private readonly state: SavedState;
  private readonly file: string;
  private entries: ReadonlyMap<string, Entry>;
  private readonly writes = new KeyedMutex();

  private constructor(state: SavedState, file: string, entries: ReadonlyMap<string, Entry>) {
    this.state = state;
    this.file = file;
    this.entries = entries;
  }

  /**
   * Throws if the file is damaged. Starting with an empty map would report things as released that are still in use.
   */
  static async open<Entry>(state: SavedState, file: string, schema: z.ZodType<Entry>): Promise<PersistentMap<Entry>> {
    const text = (await state.read(file)) ?? '{}';
    try {
      return new PersistentMap(
        state,
        file,
        new Map(Object.entries(z.record(z.string(), schema).parse(JSON.parse(text)))),
      );
    } catch {
      throw new Error(`${state.pathOf(file)} is damaged; restore it, or undo what it lists by hand and remove it`);
    }
  }

  get all(): ReadonlyMap<string, Entry> {
    return this.entries;
  }

  /** Undefined removes the entry. */
  save(key: string, entry: Entry | undefined): Promise<void> {
    return this.saveAll(new Map([[key, entry]]));
  }

  saveAll(changes: Map<string, Entry | undefined>): Promise<void> {
    return this.writes.take(this.file, async () => {
      const next = new Map(this.entries);
      for (const [key, entry] of changes) {
        if (entry === undefined) next.delete(key);
        else next.set(key, entry);
      }
      if (next.size === 0) await this.state.remove(this.file);
      else await this.state.write(this.file, JSON.stringify(Object.fromEntries(next)));
      this.entries = next;
    });
  }

  settled(): Promise<void> {
    return this.writes.settled();
  }
}
