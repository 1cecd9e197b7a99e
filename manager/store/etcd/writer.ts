import { setTimeout as sleep } from 'node:timers/promises';
import type { IRequestOp } from 'etcd3';
import { messageOf } from '../../../shared/util/errors.ts';
import { OutcomeUnknown } from '../store.ts';
import { type Etcd, EtcdError } from './connection.ts';

export const LEADER_KEY = 'election/leader';
const LAST_WRITE_KEY = 'last-write';

/** How long a write is retried. It is long enough for etcd to elect a leader of its own. */
const RETRY_FOR_MS = 8000;
const RETRY_MS = 100;

/** One manager's term as the leader. */
export interface Leadership {
  /** The etcd revision at which the leader key was created. It fences this leader's writes. */
  revision: string;
  /** Aborted, with the cause, when the term ends. */
  ended: AbortSignal;
  end(cause: string): void;
}

/**
 * Makes etcd transactions that apply only while this manager leads, and at most once. Each is conditional on the one
 * before it, so a duplicate that a frozen member passes on minutes later can't undo newer writes.
 */
export class Writer {
  private readonly etcd: Etcd;
  private readonly leadership: Leadership;
  private lastRevision: string | undefined;
  private count = 0;

  constructor(etcd: Etcd, leadership: Leadership) {
    this.etcd = etcd;
    this.leadership = leadership;
  }

  /**
   * Applies up to 127 operations. If it can't find out whether they were applied, it ends the leadership and throws
   * OutcomeUnknown.
   */
  async write(operations: IRequestOp[]): Promise<void> {
    const { etcd, leadership } = this;
    if (leadership.ended.aborted) throw new Error(String(leadership.ended.reason));
    this.lastRevision ??= (await etcd.get(LAST_WRITE_KEY))?.mod_revision ?? '0';
    const id = `${leadership.revision}.${++this.count}`;
    const giveUpAtMs = performance.now() + RETRY_FOR_MS;
    let isInDoubt = false;
    let cause: string;
    do {
      try {
        if (await this.attempt(id, operations)) return;
        // The new leader's writes would hide an earlier attempt that was applied, so the outcome is unknown here too.
        cause = 'another manager has taken over';
        break;
      } catch (error) {
        cause = messageOf(error);
        const isRefusal = error instanceof EtcdError && error.isRefusal;
        // The request that takes etcd over its quota is applied, yet answered with an error.
        const applied = isRefusal ? await this.wasApplied(id).catch(() => undefined) : undefined;
        if (applied) return;
        if (applied === false && !isInDoubt) throw error;
        isInDoubt = true;
        await sleep(RETRY_MS);
      }
    } while (!leadership.ended.aborted && performance.now() < giveUpAtMs);
    leadership.end(cause);
    throw new OutcomeUnknown(cause);
  }

  private async attempt(id: string, operations: IRequestOp[]): Promise<boolean> {
    const { etcd } = this;
    const { succeeded, header } = await etcd.ask((client, options) =>
      client.kv.txn(
        {
          compare: [
            { key: etcd.key(LEADER_KEY), target: 'Create', result: 'Equal', create_revision: this.leadership.revision },
            { key: etcd.key(LAST_WRITE_KEY), target: 'Mod', result: 'Equal', mod_revision: this.lastRevision },
          ],
          success: [...operations, etcd.put(LAST_WRITE_KEY, id)],
        },
        options,
      ),
    );
    if (succeeded) this.lastRevision = header.revision;
    return succeeded || this.wasApplied(id);
  }

  /** Whether the write with this id is the last one that etcd applied. */
  private async wasApplied(id: string): Promise<boolean> {
    const last = await this.etcd.get(LAST_WRITE_KEY);
    if (last?.value.toString() !== id) return false;
    this.lastRevision = last.mod_revision;
    return true;
  }
}
