import { cpSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { gunzipSync } from 'node:zlib';
import { describe, expect, test } from 'vitest';
import { openLocalStore } from '../../manager/cluster/open.ts';
import { restoreBackup } from '../../manager/index.ts';
import { FORMAT_VERSION, readState } from '../../manager/store/codec.ts';
import { ROOT } from '../../scripts/checkout.ts';
import { decryptBackup } from '../../shared/util/backup-file.ts';
import { clientOf, runManager, tempDir } from './running.ts';

// What real clusters of each format stored. These files never change, and their keys guard nothing.
const FIXTURES = join(ROOT, 'test/fixtures');
const formats = readdirSync(FIXTURES).filter((name) => name.startsWith('format-'));

test("today's format has a fixture", () => {
  expect(formats).toContain(`format-${FORMAT_VERSION}`);
});

describe.each(formats)('%s', (name) => {
  const read = (file) => readFileSync(join(FIXTURES, name, file));
  const { passphrase, adminSecret, file, answers, pins } = JSON.parse(read('expected.json'));

  async function expectWhole(dataDir) {
    const { credential, stop } = await runManager({ dataDir, nodeTimeoutMs: 600_000 });
    const admin = clientOf({ ...credential, secret: adminSecret });
    for (const [path, answer] of Object.entries(answers))
      expect(await admin.call('GET', path), path).toMatchObject(answer);
    const node = clientOf({ ...credential, secret: file.nodeSecret });
    expect(JSON.stringify(await node.call('GET', file.path))).toContain(btoa(file.holds));
    await stop();
    for (const clear of ['RELEASE', '86400', 'httpd'])
      expect(readFileSync(join(dataDir, 'manager/state.mdb')).includes(clear), clear).toBe(false);
    const store = await openLocalStore(join(dataDir, 'manager'));
    const state = await readState(store).finally(() => store.close());
    const pinned = [...state.pins.tables.pin.values()];
    expect(pinned.map(({ service, nodeId }) => ({ service, node: state.nodes.get(nodeId).name }))).toEqual(pins);
  }

  test('its data directory opens whole', async () => {
    const dataDir = tempDir();
    cpSync(join(FIXTURES, name, 'manager'), join(dataDir, 'manager'), { recursive: true });
    writeFileSync(join(dataDir, 'manager/state.mdb'), gunzipSync(read('manager/state.mdb.gz')));
    await expectWhole(dataDir);
  });

  test('its backup is restored whole', async () => {
    const dataDir = tempDir();
    await restoreBackup(
      await decryptBackup(read('cluster.backup'), async () => Buffer.from(passphrase), name),
      dataDir,
    );
    await expectWhole(dataDir);
  });
});
