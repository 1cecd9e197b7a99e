import { join } from 'node:path';
import { readFileIfThere, writePrivateFile } from '../../shared/util/fs.ts';
import { KeyedMutex } from '../../shared/util/keyed-mutex.ts';
import type { Log } from '../../shared/util/log.ts';
import { holdRestoredState } from '../core/commands/restore/hold.ts';
import { netChanges, readState, toWrite } from '../store/codec.ts';
import { isBefore, type Position, positionAfter, START } from '../store/position.ts';
import type { Store } from '../store/store.ts';

/** The file's released name. */
const FILE = 'milestone';
const SAVE_EVERY_MS = 10_000;

/**
 * The furthest position that this manager has seen its store reach, kept in a file beside the store. A store that is
 * behind the mark was put back from a copy or a snapshot, and acting on it would stop whatever is newer. The file is
 * written on a best-effort basis, and may lag.
 */
export class HighWaterMark {
  position = START;
  private readonly path: string;
  private readonly log: Log;
  private saved = START;
  private savedAtMs = -Infinity;
  private readonly mutex = new KeyedMutex();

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

  advance(position: Position): void {
    if (isBefore(this.position, position)) this.position = position;
    if (performance.now() - this.savedAtMs >= SAVE_EVERY_MS) void this.save();
  }

  save(): Promise<void> {
    const { position } = this;
    if (position === this.saved) return this.mutex.settled();
    this.saved = position;
    this.savedAtMs = performance.now();
    return this.mutex.take(this.path, () =>
      writePrivateFile(this.path, `${position.epoch} ${position.sequence}\n`).catch(() => undefined),
    );
  }

  /**
   * Returns the store to use from here on, whose commits advance the mark. If the store is behind the mark, the cluster
   * is first made to wait for the operator, as after a restore.
   */
  async watch(store: Store): Promise<Store> {
    let position = positionAfter(START, [...(await store.range('cluster/')), ...(await store.range('event/'))]);
    const watched: Store = {
      range: (prefix) => store.range(prefix),
      close: () => store.close(),
      commit: async (writes) => {
        await store.commit(writes);
        position = positionAfter(position, writes);
        this.advance(position);
      },
    };
    if (isBefore(position, this.position)) await this.holdAsRestored(watched);
    return watched;
  }

  private async holdAsRestored(store: Store): Promise<void> {
    const state = await readState(store);
    // An empty store is a lost one, which `openCluster` refuses.
    if (state.clusters.size === 0) return;
    const asOf = state.events.get(String(state.lastEventSequence))?.time ?? new Date(0).toISOString();
    holdRestoredState(state, Date.now(), Date.parse(asOf), this.position.epoch);
    await store.commit(netChanges(state.journal).map(toWrite));
    const outlook = 'Nothing newer is stopped until that is confirmed; see "berth restore --status"';
    this.log.error({}, `the store has gone back to ${asOf}, and lacks changes that this manager has seen. ${outlook}`);
  }
}
