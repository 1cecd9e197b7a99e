import { messageOf } from '../../shared/errors.ts';
import type { Log } from '../../shared/log.ts';
import type { SavedState } from '../saved-state.ts';
import { decodeMemory, encodeMemory, type TaskMemory } from './memory.ts';

export const TASKS_FILE = 'tasks.json';

/** Saves the lasting part of task memory in the background, and only when it changes. No container waits for it. */
export class MemoryFile {
  readonly loaded: Map<string, TaskMemory>;
  private readonly state: SavedState;
  private readonly log: Log;
  private latest: string;
  private writing: Promise<void> | undefined;

  private constructor(state: SavedState, log: Log, loaded: Map<string, TaskMemory>) {
    this.state = state;
    this.log = log;
    this.loaded = loaded;
    this.latest = encodeMemory(loaded);
  }

  static async open(state: SavedState, log: Log): Promise<MemoryFile> {
    const text = await state.read(TASKS_FILE);
    try {
      if (text !== undefined) return new MemoryFile(state, log, decodeMemory(text));
    } catch {
      log.warn({ file: state.pathOf(TASKS_FILE) }, 'the file is damaged, so restart counts begin again at 0');
    }
    return new MemoryFile(state, log, new Map());
  }

  save(memory: Map<string, TaskMemory>): void {
    const text = encodeMemory(memory);
    if (text === this.latest) return;
    this.latest = text;
    this.writing ??= this.catchUp();
  }

  async settled(): Promise<void> {
    await this.writing;
  }

  private async catchUp(): Promise<void> {
    let written: string;
    do {
      written = this.latest;
      await this.state
        .write(TASKS_FILE, written)
        .catch((error: unknown) => this.log.warn({}, `can't save the tasks' restart counts: ${messageOf(error)}`));
    } while (written !== this.latest);
    this.writing = undefined;
  }
}
