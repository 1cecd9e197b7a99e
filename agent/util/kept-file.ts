import type { Cancel, Clock } from '../../shared/util/clock.ts';
import { messageOf } from '../../shared/util/errors.ts';
import type { Log } from '../../shared/util/log.ts';
import type { SavedState } from './saved-state.ts';

const RETRY_MS = 5000;

export interface FileParts {
  state: SavedState;
  clock: Clock;
  log: Log;
}

export interface Content {
  text: string;
  /** The tasks of which something waits to know whether the disk has them. */
  taskIds: string[];
}

export interface FileRules {
  name: string;
  /** What the file is to hold if it can't be written, as on a full disk, and is better gone than out of date. */
  whenRemoved?: Content;
}

/** A file that is saved in the background, and only when it changes. */
export class KeptFile {
  /** The tasks that the file would list after a power cut now, whatever became of a write under way. */
  surely: Set<string>;
  /** Those that it might list. */
  maybe: Set<string>;
  onSaved = (): void => undefined;
  private readonly parts: FileParts;
  private readonly rules: FileRules;
  private latest: Content;
  private writing: Promise<void> | undefined;
  private cancelRetry: Cancel | undefined;
  private lastFailure: string | undefined;

  constructor(parts: FileParts, rules: FileRules, loaded: Content) {
    this.parts = parts;
    this.rules = rules;
    this.latest = loaded;
    this.surely = new Set(loaded.taskIds);
    this.maybe = new Set(loaded.taskIds);
  }

  save(content: Content): void {
    if (content.text === this.latest.text) return;
    this.latest = content;
    this.writing ??= this.catchUp();
  }

  async close(): Promise<void> {
    await this.writing;
    this.cancelRetry?.();
  }

  private async catchUp(): Promise<void> {
    this.cancelRetry?.();
    let tried: Content;
    do {
      tried = this.latest;
      await this.write(tried);
    } while (tried !== this.latest);
    this.writing = undefined;
    if (this.lastFailure === undefined) return;
    this.cancelRetry = this.parts.clock.after(RETRY_MS, () => {
      this.writing ??= this.catchUp();
    });
  }

  private async write(content: Content): Promise<void> {
    const { state, log } = this.parts;
    const { name, whenRemoved } = this.rules;
    this.surely = new Set(content.taskIds.filter((id) => this.surely.has(id)));
    for (const id of content.taskIds) this.maybe.add(id);
    try {
      await state.write(name, content.text);
      this.lastFailure = undefined;
      this.landed(content);
    } catch (error) {
      const failure = `can't save ${state.pathOf(name)}, and will keep trying: ${messageOf(error)}`;
      if (failure !== this.lastFailure) log.warn({}, failure);
      this.lastFailure = failure;
      if (!whenRemoved) return;
      await state.remove(name).then(
        () => this.landed(whenRemoved),
        () => undefined,
      );
    }
  }

  private landed({ taskIds }: Content): void {
    this.surely = new Set(taskIds);
    this.maybe = new Set(taskIds);
    this.onSaved();
  }
}
