// Checks an LMDB file for damage before the manager opens it.

import { execFile } from 'node:child_process';
import { open } from 'node:fs/promises';
import { createRequire } from 'node:module';
import { endianness } from 'node:os';
import { promisify } from 'node:util';
import { Damaged } from './store.ts';

/**
 * LMDB's magic number. Each of the file's first two pages has it, after a header whose length depends on the machine.
 */
const MAGIC = Buffer.from(endianness() === 'LE' ? 'dec0efbe' : 'beefc0de', 'hex');
const HEADER_BYTES = 64;
const CRASHES = ['SIGBUS', 'SIGSEGV', 'SIGABRT', 'SIGILL', 'SIGTRAP'];
const TIMEOUT_MS = 600_000;

/** The child process's script. It reads every record, and checks the list of free pages with a write that it aborts. */
const READER = `
  const [library, path] = process.argv.slice(1);
  const { open, ABORT } = require(library);
  const db = open({ path, encoding: 'string', keyEncoding: 'binary', overlappingSync: false });
  const { entryCount, pageSize } = db.getStats();
  let fault;
  try {
    let found = 0;
    for (const _entry of db.getRange()) if (++found > entryCount) break;
    if (found !== entryCount) fault = 'it should have ' + entryCount + ' records, and has ' + found;
    else db.transactionSync(() => (db.putSync(Buffer.from('trial'), ''), ABORT));
  } catch (error) {
    fault = error.message;
  }
  process.stdout.write(JSON.stringify({ pageSize, fault }));`;

async function hasHeaderAt(path: string, position: number): Promise<boolean> {
  // Open for writing, so that a file without write permission is reported as such, and not as damaged.
  const file = await open(path, 'r+');
  const { buffer } = await file.read({ buffer: Buffer.alloc(HEADER_BYTES), position }).finally(() => file.close());
  return buffer.includes(MAGIC);
}

/**
 * Throws Damaged if the file can't be read whole. LMDB trusts its file, and a damaged one kills the reader with a
 * signal, so a child process reads it.
 */
export async function checkLmdbFile(path: string): Promise<void> {
  if (!(await hasHeaderAt(path, 0))) throw new Damaged('it is empty, or does not start as a store does');
  const library = createRequire(import.meta.url).resolve('lmdb');
  const options = { timeout: TIMEOUT_MS, env: { ...process.env, NODE_OPTIONS: '' } };
  const { stdout } = await promisify(execFile)(process.execPath, ['-e', READER, library, path], options).catch(
    ({ signal, stderr }: { signal?: string; stderr?: string }) => {
      const error = /^\w*Error: (.*)/m.exec(stderr ?? '')?.[1];
      if (CRASHES.includes(signal ?? '')) throw new Damaged(`reading it ends in ${signal}, as when it was cut short`);
      if (error?.includes('MDB_')) throw new Damaged(error);
      throw new Error(`can't read ${path}: ${error ?? signal ?? stderr}`);
    },
  );
  const { pageSize, fault } = JSON.parse(stdout) as { pageSize: number; fault?: string };
  if (fault !== undefined) throw new Damaged(fault);
  // With one header gone, LMDB would silently use the other, which may be that of the previous commit.
  if (!(await hasHeaderAt(path, pageSize))) throw new Damaged('one of its two headers is gone');
}
