import { once } from 'node:events';
import type { Readable } from 'node:stream';
import type { Files } from '../../../agent/hooks/volumes/staging/files.ts';
import type { Dice } from '../dice.ts';
import type { Host } from '../host.ts';
import { type Folder, type Storage, TORN } from './storage.ts';
import type { Life } from './time.ts';

const ROOM = { freeBytes: 2 ** 40, totalBytes: 2 ** 40, hasReflinks: false };
const RESEND_MS = 500;

/** Lets the simulator see a folder just before its rows are deleted, overwritten or renamed. */
export interface FolderListener {
  /** A pass is half-way through the folder. */
  reading(folder: Folder): void;
  removing(folder: Folder): void;
  filling(folder: Folder): void;
  moving(from: Folder, to: Folder): void;
}

export interface FilesParts {
  host: Host;
  storage: Storage;
  dice: Dice;
  listener: FolderListener;
}

function unsimulated(): never {
  throw new Error('snapshots are not simulated');
}

/** Each message is written whole, so it arrives as one chunk. */
async function nextMessage<Message>(input: Readable, signal: AbortSignal): Promise<Message> {
  if (input.errored) throw input.errored;
  const [chunk] = await once(input, 'data', { signal });
  return JSON.parse(String(chunk));
}

/**
 * What one run of the agent can do to its host's folders. A pass or a rename of many files takes time, and one that is
 * cut off leaves half of its work.
 */
export function fakeFiles({ host, storage, dice, listener }: FilesParts, life: Life): Files {
  const soon = <Result>(work: () => Result): Promise<Result> => life.sleep(dice.between(1, 10)).then(work);
  const halfAPass = (signal: AbortSignal): Promise<void> =>
    life.sleep(dice.between(5, dice.pick([100, 100, 100, 900]))).then(() => signal.throwIfAborted());

  function at(path: string): Folder {
    const folder = storage.folderAt(path);
    if (!folder) throw new Error(`${path} does not exist`);
    return folder;
  }

  /** A copy is torn if the folder was written to while it was being read. */
  async function read(path: string, signal: AbortSignal): Promise<number[]> {
    const folder = at(path);
    const rows = [...folder.rows];
    await halfAPass(signal);
    listener.reading(folder);
    return folder.rows.size === rows.length ? rows : [...rows, TORN];
  }

  async function overwrite(path: string, rows: number[], signal: AbortSignal): Promise<void> {
    const folder = at(path);
    listener.filling(folder);
    if (rows.length === folder.rows.size && rows.every((row) => folder.rows.has(row))) return;
    folder.add(TORN);
    folder.isUnflushed = true;
    await halfAPass(signal);
    folder.rows.clear();
    for (const row of rows) folder.add(row);
  }

  async function whenLinked(signal: AbortSignal): Promise<void> {
    while (host.cable.isCut && !signal.aborted) await life.sleep(RESEND_MS);
    signal.throwIfAborted();
  }

  async function moveEntries(fromPath: string, toPath: string): Promise<void> {
    const [from, to] = [at(fromPath), at(toPath)];
    if (from.rows.size > 0) listener.moving(from, to);
    to.isUnflushed ||= from.isUnflushed;
    for (const share of [0.5, 1]) {
      for (const row of [...from.rows].slice(0, Math.ceil(from.rows.size * share))) {
        from.rows.delete(row);
        to.add(row);
      }
      await life.sleep(dice.between(1, dice.pick([20, 600])));
    }
  }

  return {
    obstacle: async () => (host.plan.lacksRsync ? 'rsync is not installed' : undefined),
    sizeOf: ({ folder }) =>
      soon(() => {
        const bytes = storage.folderAt(folder)?.rows.size ?? 0;
        return { bytes, hasFiles: bytes > 0, isLink: false };
      }),
    roomIn: async () => ROOM,
    exists: async (path) => storage.folderAt(path) !== undefined,
    makeFolder: async (path) => void (storage.folderAt(path) ?? storage.createFolder(path)),
    remove: (path) =>
      soon(() => {
        for (const folder of storage.removeBelow(path)) listener.removing(folder);
      }),
    rename: (from, to) => soon(() => storage.rename(from, to)),
    moveEntries: ({ folder }, to) => moveEntries(folder, to),
    removeEmptyFolders: async () => undefined,
    read: async (file) => storage.texts.get(file),
    write: (file, text) => soon(() => void storage.texts.set(file, text)),
    flush: (folder) => life.sleep(dice.between(1, 150)).then(() => storage.flush(folder)),
    async copy({ from, to, signal }) {
      await overwrite(to, await read(from.folder, signal), signal);
      return undefined;
    },
    async send({ from, signal }, { input, output }) {
      const rows = await read(from.folder, signal);
      await whenLinked(signal);
      output.write(JSON.stringify(rows));
      await nextMessage(input, signal);
      return undefined;
    },
    async receive(to, { input, output }, onUnknownBase, signal) {
      const rows = await nextMessage<number[]>(input, signal);
      await whenLinked(signal);
      onUnknownBase();
      await overwrite(to, rows, signal);
      output.write('true');
    },
    readArchive: unsimulated,
    unpackArchive: unsimulated,
    mappedInodes: async () => new Set(),
    async whileFrozen(processes, limitMs, work) {
      const thawed = new AbortController();
      const cancel = limitMs > 0 ? life.after(limitMs, () => thawed.abort()) : undefined;
      for (const container of host.engine.running())
        if (processes.some(({ containerId }) => containerId === container.view.id))
          container.isFrozen = () => life.isAlive && !thawed.signal.aborted;
      try {
        await work(thawed.signal);
        thawed.signal.throwIfAborted();
      } finally {
        cancel?.();
        thawed.abort();
      }
    },
    thawLeftovers: async () => undefined,
  };
}
