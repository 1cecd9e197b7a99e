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
  /** The tasks that this content lists, for callers that must know which of them have reached the disk. */
  taskIds: string[];
}

export interface FileRules {
  name: string;
  /**
   * If set, a file that can't be written, as on a full disk, is removed rather than left out of date. This is the
   * content that a missing file stands for.
   */
  whenRemoved?: Content;
}

/** A file that is saved in the background whenever its content changes. A failed write is retried until it succeeds. */
export class KeptFile {
  /**
   * The tasks that the file would certainly list after a power cut now, whether or not a write in progress completed.
   */
  surely: Set<string>;
  /** The tasks that the file might list after a power cut now. */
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
