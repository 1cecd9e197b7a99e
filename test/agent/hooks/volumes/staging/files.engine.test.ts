// Passes on real file systems, with the real rsync and tar. They need root, for owners and for mounts.
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, mkdtempSync, readFileSync, rmSync, statfsSync, statSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { PassThrough, Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { afterEach, beforeEach, describe, expect, onTestFinished, test, vi } from 'vitest';
import { hostFiles as files } from '../../../../../agent/hooks/volumes/staging/files.ts';

const FILL = `
  mkdir -p deep/er empty 'odd [*] name'; echo hello >deep/er/file; ln deep/er/file hard; ln -s /etc/passwd link; mkfifo pipe
  head -c 3000000 /dev/urandom >big; truncate -s 20M sparse; echo end >>sparse; echo zero >epoch; touch -d @0 epoch
  echo >"$(printf 'caf\\351')"; echo >'naïve name'; echo >"$(printf 'two\\nlines')"; echo >-dash; echo >deep.txt
  chown -h 3000000:999 hard link; chmod 4750 hard; touch -d '2001-02-03 04:05:06.789123456' hard
  tar -c --format=posix --pax-option=SCHILY.xattr.user.colour:=mauve -C deep/er file | tar -x --xattrs
  chown 999:998 .; chmod 710 .`;

const signal = new AbortController().signal;
let dir = '';
let [live, copy] = ['', ''];

const sh = (script, cwd = live) =>
  execFileSync('sh', ['-ec', script], { cwd, env: { ...process.env, LC_ALL: 'C' } }).toString();

const treeOf = (folder) =>
  sh(
    `find . -printf '%p %y %m %U:%G %n %l %T@\\n' | sort | cat -v
    find . -type f -print0 | sort -z | xargs -0 cksum | cat -v
    [ ! -e file ] || tar -c --xattrs file | grep -ao 'user.colour=[a-z]*'`,
    folder,
  );

function useFolder(folder) {
  [live, copy] = [join(folder, 'live'), join(folder, 'area', 'incoming')];
  for (const each of [live, copy]) mkdirSync(each, { recursive: true });
}

/** So that files which a test has just written don't count as recent, which would have them compared in any case. */
function letTimePass() {
  vi.useFakeTimers({ toFake: ['Date'], now: Date.now() + 60_000 });
}

beforeEach(() => {
  dir = mkdtempSync(join(tmpdir(), 'berth staging %x-'));
  useFolder(dir);
  return () => rmSync(dir, { recursive: true, force: true });
});
afterEach(() => void vi.useRealTimers());

const passOf = (before, more) => ({
  from: { folder: live },
  before,
  mapped: async () => new Set(),
  isInUse: false,
  signal,
  ...more,
});
const locally = (before, more = {}) => files.copy({ ...passOf(before, more), to: copy });

let sentBytes = 0;
async function remotely(before, more = {}) {
  const [forth, back] = [new PassThrough(), new PassThrough()];
  const counted = new PassThrough();
  sentBytes = 0;
  counted.on('data', (chunk) => (sentBytes += chunk.length)).pipe(forth);
  const [stamps] = await Promise.all([
    files.send(passOf(before, more), { input: back, output: counted }),
    files.receive(copy, { input: forth, output: back }, () => undefined, signal),
  ]);
  return stamps;
}

describe('a pass whose connection has broken fails, and does not wait for the other node', () => {
  const broken = (input = new PassThrough()) => input.on('error', () => undefined).destroy(new Error('no answer'));

  test('while the sender was listing its files', async () => {
    sh(FILL);
    await expect(files.send(passOf(), { input: broken(), output: new PassThrough() })).rejects.toThrow('rsync ended');
  });

  test('while the receiver was getting ready', async () => {
    const input = new PassThrough();
    input.write('all\0\0');
    const receiving = files.receive(copy, { input, output: new PassThrough() }, () => broken(input), signal);
    await expect(receiving).rejects.toThrow('sh ended');
  });
});

describe.each([
  ['on one node', locally],
  ['between nodes', remotely],
])('a pass %s', (_where, pass) => {
  test('keeps owners, modes, times, links, attributes, holes and odd names', async () => {
    sh(FILL);
    await pass(undefined);
    expect(treeOf(copy)).toBe(treeOf(live));
    expect(treeOf(copy)).toContain('user.colour=mauve');
    expect(statSync(join(copy, 'sparse')).blocks).toBeLessThan(1000);
  });

  test('follows every kind of change, also one that keeps the size and the time', async () => {
    sh(
      `${FILL}; mkdir a b; echo one >a/x; echo two >b/x; touch -r a/x b/x; mkdir ${JSON.stringify(join(dir, 'outside'))}; ln -s ../../outside way`,
    );
    letTimePass();
    const stamps = await pass(undefined);
    sh(`touch -r big time; printf X | dd of=big bs=1 seek=2000000 conv=notrunc 2>/dev/null; touch -r time big; rm time
      echo ZERO >epoch; touch -d @0 epoch
      mv a c; mv b a; mv c b
      cp -p hard new; echo HELLO >new; touch -r hard new; mv new hard
      rm way; mkdir way; echo inside >way/file
      rm -r empty pipe; echo >empty; truncate -s 1M sparse; chmod 600 deep.txt`);
    await pass(stamps);
    expect(treeOf(copy)).toBe(treeOf(live));
    expect(sh('ls outside', dir)).toBe('');
  });

  test('copies one file of a folder alone', async () => {
    sh(`echo mine >'a*.json'; echo other >ab.json; mkdir sub`);
    const from = { folder: live, only: 'a*.json' };
    const stamps = await pass(undefined, { from });
    sh(`echo MINE >'a*.json'`);
    await pass(stamps, { from });
    expect(sh('ls; cat *', copy)).toBe('a*.json\nMINE\n');
  });

  test('copies what was written through a memory map, which changes no timestamp', async () => {
    const program = `#include <fcntl.h>
      #include <sys/mman.h>
      #include <unistd.h>
      int main(void) {
        char *map = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, open("live/db", O_RDWR), 0), next;
        while (read(0, &next, 1) == 1) { map[0] = next; write(1, "", 1); }
      }`;
    writeFileSync(join(dir, 'writer.c'), program);
    sh('musl-gcc -static -o writer writer.c; head -c 4096 /dev/zero >live/db', dir);
    const writer = spawn(join(dir, 'writer'), { cwd: dir });
    onTestFinished(() => void writer.kill());
    const write = (letter) => once(writer.stdout, 'data', void writer.stdin.write(letter));
    await write('a');
    letTimePass();
    const stamps = await pass(undefined, { mapped: async () => new Set([String(statSync(join(live, 'db')).ino)]) });
    await write('b');
    // The writer has gone before the next pass looks for maps.
    await once(writer.kill() && writer, 'exit');
    await pass(stamps);
    expect(readFileSync(join(copy, 'db'), 'latin1')[0]).toBe('b');
  });
});

test('a pass between nodes sends only the blocks that have changed', async () => {
  sh(FILL);
  const stamps = await remotely(undefined);
  expect(sentBytes).toBeGreaterThan(3_000_000);
  sh('printf X | dd of=big bs=1 seek=2000000 conv=notrunc 2>/dev/null');
  await remotely(stamps);
  expect(sentBytes).toBeLessThan(100_000);
  expect(treeOf(copy)).toBe(treeOf(live));
});

test('a pass and an archive leave out the same files', async () => {
  sh(
    `mkdir -p cache x/cache x/y/tmp y/tmp .berth-staging-a; for each in $(find . -type d); do echo >$each/f; echo >$each/a.log; done; echo >y/cache`,
  );
  const from = { folder: live, exclude: ['cache/', '*.log', '?/tmp'] };
  const kept = ['./f', './x/f', './x/y/f', './x/y/tmp/f', './y/cache', './y/f'];
  await locally(undefined, { from });
  expect(sh('find . -type f | sort', copy).trim().split('\n')).toEqual(kept);
  await files.readArchive(
    from,
    false,
    async (archive) => writeFileSync(join(dir, 'all.tar'), await buffer(archive)),
    signal,
  );
  expect(sh("tar -tf all.tar | grep -v '/$' | sort", dir).trim().split('\n')).toEqual(kept);
});

test('an archive comes back as it was, and one that is cut short is refused', async () => {
  sh(FILL);
  const bytes = await files.readArchive({ folder: live }, false, buffer, signal);
  await files.unpackArchive(Readable.from([bytes]), { folder: copy }, signal);
  expect(treeOf(copy)).toBe(treeOf(live));
  expect(statSync(join(copy, 'sparse')).blocks).toBeLessThan(1000);
  await expect(
    files.unpackArchive(Readable.from([bytes.subarray(0, 1_000_000)]), { folder: copy }, signal),
  ).rejects.toThrow('Unexpected EOF');
});

test("moving a folder's entries keeps its own metadata, and leaves Berth's folders", async () => {
  sh(`mkdir .berth-staging-a; ${FILL}`);
  const before = treeOf(live)
    .replace(/^\.\/\.berth.*\n/m, '')
    .replace(/^(\. d \S+ \S+) \d+/m, '$1');
  await files.moveEntries({ folder: live }, copy);
  expect(treeOf(copy).replace(/^(\. d \S+ \S+) \d+/m, '$1')).toBe(before);
  expect(sh('ls -A')).toBe('.berth-staging-a\n');
});

test('on XFS a pass clones files, and takes no room for them', async () => {
  sh('truncate -s 320M disk; mkfs.xfs -q disk; mkdir xfs; mount -o loop disk xfs', dir);
  try {
    useFolder(join(dir, 'xfs'));
    sh(`${FILL}; head -c 40000000 /dev/urandom >deep/er/large; sync -f .`);
    expect(await files.roomIn(copy)).toMatchObject({ hasReflinks: true });
    const { bfree, bsize } = statfsSync(live);
    const stamps = await locally(undefined);
    sh('printf X | dd of=deep/er/large bs=1 seek=2000000 conv=notrunc 2>/dev/null');
    await locally(stamps);
    expect(treeOf(copy)).toBe(treeOf(live));
    expect((bfree - statfsSync(live).bfree) * bsize).toBeLessThan(10_000_000);
  } finally {
    sh('umount xfs', dir);
  }
});
