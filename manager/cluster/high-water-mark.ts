import { join } from 'node:path';
import { readFileIfThere, writePrivateFile } from '../../shared/util/fs.ts';
import type { Log } from '../../shared/util/log.ts';
import { setBack } from '../core/commands/restore/hold.ts';
import { netChanges, readState, toWrite } from '../store/codec.ts';
import { isBefore, type Position, positionAfter, START } from '../store/position.ts';
import type { Store } from '../store/store.ts';

const FILE = 'milestone';
const SAVE_EVERY_MS = 10_000;

/**
 * The furthest that this manager has seen its store get. A store that is behind that was put back from a copy or a
 * snapshot, and acting on it would stop whatever is newer. The file is a best effort, and may lag.
 */
export class HighWaterMark {
  position = START;
  private readonly path: string;
  private readonly log: Log;
  private saved = START;
  private savedAtMs = -Infinity;
  private saving = Promise.resolve();

  private constructor(folder: string, log: Log) {
    this.path = join(folder, FILE);
    this.log = log;
  }

  static async load(folder: string, log: Log): Promise<HighWaterMark> {
    const highWaterMark = new HighWaterMark(folder, log);
    const [, epoch, sequence] = /^(\d+) (\d+)\n$/.exec((await readFileIfThere(highWaterMark.path)) ?? '') ?? [];
    if (epoch) highWaterMark.position = highWaterMark.saved = { epoch: Number(epoch), sequence: Number(sequence) };
    return highWaterMark;
  }

  pass(position: Position): void {
    if (isBefore(this.position, position)) this.position = position;
    if (performance.now() - this.savedAtMs >= SAVE_EVERY_MS) void this.save();
  }

  save(): Promise<void> {
    const { position } = this;
    if (position === this.saved) return this.saving;
    this.saved = position;
    this.savedAtMs = performance.now();
    this.saving = this.saving.then(() =>
      writePrivateFile(this.path, `${position.epoch} ${position.sequence}\n`).catch(() => undefined),
    );
    return this.saving;
  }

  /** Has a store that is behind wait for the operator, as a restored backup does. Gives the store to use from here on. */
  async follow(store: Store): Promise<Store> {
    let position = positionAfter(START, [...(await store.range('cluster/')), ...(await store.range('event/'))]);
    const followed: Store = {
      range: (prefix) => store.range(prefix),
      close: () => store.close(),
      commit: async (writes) => {
        await store.commit(writes);
        position = positionAfter(position, writes);
        this.pass(position);
      },
    };
    if (isBefore(position, this.position)) await this.holdBack(followed);
    return followed;
  }

  private async holdBack(store: Store): Promise<void> {
    const state = await readState(store);
    // That is a lost store, which is refused.
    if (state.clusters.size === 0) return;
    const asOf = state.events.get(String(state.lastEventSequence))?.time ?? new Date(0).toISOString();
    setBack(state, Date.parse(asOf), this.position.epoch);
    await store.commit(netChanges(state.journal).map(toWrite));
    const outlook = 'Nothing newer is stopped until that is confirmed; see "berth restore --status"';
    this.log.error({}, `the store has gone back to ${asOf}, and lacks changes that this manager has seen. ${outlook}`);
  }
}
