// The store on etcd.
//
// An etcd transaction takes at most 128 operations and 1.5 MiB. A larger batch is first written whole under `staged/`,
// and is committed from the moment that `staged/whole` exists. It is then copied to its keys, by the next leader if
// need be, so nobody ever loads half a batch. A record that is too large for one transaction continues under `parts/`.

import type { IRequestOp } from 'etcd3';
import { CLUSTER_KEY, storedKey } from '../codec.ts';
import { EVENTS, type Position, positionAfter, START } from '../position.ts';
import { type BareStore, Damaged, type Entry, type Write } from '../store.ts';
import type { Etcd } from './connection.ts';
import { type Leadership, Writer } from './writer.ts';

export const RECORDS = 'records/';
const PARTS = 'parts/';
const STAGED = 'staged/';
const STAGED_WHOLE = `${STAGED}whole`;

/** One of etcd's 128 is left for the writer's own key. */
const MAX_OPERATIONS = 127;
const MAX_TRANSACTION_BYTES = 1000 * 1024;
const PIECE_BYTES = 512 * 1024;

const numbered = (prefix: string, index: number): string => prefix + String(index).padStart(6, '0');

function piecesOf(text: string): Buffer[] {
  const bytes = Buffer.from(text);
  const count = Math.max(1, Math.ceil(bytes.length / PIECE_BYTES));
  return Array.from({ length: count }, (_, index) => bytes.subarray(index * PIECE_BYTES, (index + 1) * PIECE_BYTES));
}

/** Packs operations, in order, into as few transactions as etcd's limits allow. */
function inTransactions(operations: IRequestOp[]): IRequestOp[][] {
  const transactions: IRequestOp[][] = [];
  let bytes = Infinity;
  for (const operation of operations) {
    const size = (operation.request_put?.value?.length ?? 0) + 1024;
    if (bytes + size > MAX_TRANSACTION_BYTES || transactions.at(-1)?.length === MAX_OPERATIONS) {
      transactions.push([]);
      bytes = 0;
    }
    transactions.at(-1)?.push(operation);
    bytes += size;
  }
  return transactions;
}

function readStaged(text: string): Write[] {
  try {
    return JSON.parse(text);
  } catch {
    throw new Damaged(`the batch under ${STAGED} is not JSON`);
  }
}

class EtcdStore implements BareStore {
  private readonly etcd: Etcd;
  private readonly writer: Writer;
  /** For each record that has parts, an upper bound on their number, so that a write can delete the old ones. */
  private readonly partCounts = new Map<string, number>();
  /** The transactions that are left to finish a staged batch, or to clear away an incomplete one. */
  private unfinished: IRequestOp[][] = [];

  constructor(etcd: Etcd, leadership: Leadership) {
    this.etcd = etcd;
    this.writer = new Writer(etcd, leadership);
  }

  async recover(): Promise<void> {
    const { etcd } = this;
    for (const part of await etcd.list(PARTS, true)) {
      const [key = '', index] = etcd.nameOf(part).slice(PARTS.length).split('\0');
      this.partCounts.set(key, Number(index));
    }
    const staged = await etcd.list(STAGED);
    const last = staged.at(-1);
    if (!last) return;
    const text = Buffer.concat(staged.slice(0, -1).map(({ value }) => value)).toString();
    const writes: Write[] = etcd.nameOf(last) === STAGED_WHOLE ? readStaged(text) : [];
    this.unfinished = [...this.transactionsFor(writes), this.unstaging()];
    await this.finish();
  }

  async range(prefix: string): Promise<Entry[]> {
    const { etcd } = this;
    await this.finish();
    const records = await etcd.list(RECORDS + prefix);
    const pieces = new Map(records.map((record) => [etcd.nameOf(record).slice(RECORDS.length), [record.value]]));
    for (const part of this.partCounts.size > 0 ? await etcd.list(PARTS + prefix) : []) {
      const [key = ''] = etcd.nameOf(part).slice(PARTS.length).split('\0');
      pieces.get(key)?.push(part.value);
    }
    return [...pieces].map(([key, all]) => ({ key, value: Buffer.concat(all).toString() }));
  }

  async commit(writes: Write[]): Promise<void> {
    const { etcd, writer } = this;
    await this.finish();
    const transactions = this.transactionsFor(writes);
    if (transactions.length <= 1) return writer.write(transactions[0] ?? []);

    // If staging fails, the next commit clears away what it left.
    this.unfinished = [this.unstaging()];
    for (const [index, piece] of piecesOf(JSON.stringify(writes)).entries())
      await writer.write([etcd.put(numbered(STAGED, index), piece)]);
    await writer.write([etcd.put(STAGED_WHOLE, '')]);
    this.unfinished = [...transactions, this.unstaging()];
    // The batch is durable by now, so a failure to copy it is not this commit's. The next commit retries, and reports
    // it.
    await this.finish().catch(() => undefined);
  }

  /** The old values stay in etcd's history until that is compacted. */
  async rewrite(entries: Entry[]): Promise<void> {
    const kept = new Set(entries.map(({ key }) => key));
    const held = await this.range('');
    await this.commit([
      ...held.map(({ key }) => ({ key, value: undefined })).filter(({ key }) => !kept.has(key)),
      ...entries,
    ]);
    await this.finish();
  }

  async close(): Promise<void> {}

  private unstaging(): IRequestOp[] {
    return [{ request_delete_range: this.etcd.span(STAGED) }];
  }

  private async finish(): Promise<void> {
    for (let next = this.unfinished[0]; next; next = this.unfinished[0]) {
      await this.writer.write(next);
      this.unfinished.shift();
    }
  }

  private transactionsFor(writes: Write[]): IRequestOp[][] {
    const { etcd, partCounts } = this;
    // A transaction may name a key only once, so keep the last write of each.
    const latest = new Map(writes.map(({ key, value }) => [key, value]));
    const operations = [...latest].flatMap(([key, value]) => {
      const pieces = value === undefined ? [] : piecesOf(value);
      const partCount = Math.max(pieces.length - 1, partCounts.get(key) ?? 0);
      if (partCount > 0) partCounts.set(key, partCount);
      return Array.from({ length: partCount + 1 }, (_, index): IRequestOp => {
        const [name, piece] = [index === 0 ? RECORDS + key : numbered(`${PARTS}${key}\0`, index), pieces[index]];
        return piece ? etcd.put(name, piece) : { request_delete_range: { key: etcd.key(name) } };
      });
    });
    return inTransactions(operations);
  }
}

/** Opens the store for a new leader, and first finishes or discards any batch that the previous leader left staged. */
export async function openEtcdStore(etcd: Etcd, leadership: Leadership): Promise<BareStore> {
  const store = new EtcdStore(etcd, leadership);
  await store.recover();
  return store;
}

/**
 * Reads how far the store has got, which needs neither leadership nor the sealing key. It scans only the events from
 * `known` on.
 */
export async function readPosition(etcd: Etcd, known: Position): Promise<Position> {
  const events = { ...etcd.span(RECORDS + EVENTS), key: etcd.key(RECORDS + storedKey('event', `${known.sequence}`)) };
  const success = [
    { request_range: { key: etcd.key(RECORDS + CLUSTER_KEY) } },
    { request_range: { ...events, sort_order: 'Descend', sort_target: 'Key', limit: 1, keys_only: true } } as const,
  ];
  const { responses } = await etcd.ask((client, options) => client.kv.txn({ success }, options), 1000);
  const entries = responses.flatMap(({ response_range }) => response_range.kvs);
  return positionAfter(
    START,
    entries.map((entry) => ({ key: etcd.nameOf(entry).slice(RECORDS.length), value: String(entry.value) })),
  );
}
