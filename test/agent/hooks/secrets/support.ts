import { mkdtempSync, rmSync } from 'node:fs';
import { Readable } from 'node:stream';
import { onTestFinished } from 'vitest';
import { treeOf } from '../../../../shared/model/secrets.ts';
import { tempDir } from '../../../manager/running.ts';

export const SECRET = { kind: 'secret', name: 'key', target: '/key' };
export const { signal } = new AbortController();
export const task = (...files) => ({ id: 't1', container: { image: 'box', files } });

export function inMemory() {
  const folder = mkdtempSync('/dev/shm/berth-test-');
  onTestFinished(() => rmSync(folder, { recursive: true }));
  return folder;
}

export function parts(tree = treeOf(Buffer.from('plain'))) {
  const it = { owner: { clusterId: 'c' }, nodeId: 'n', folder: tempDir(), isUp: true };
  const open = async () => (it.isUp ? Readable.from([JSON.stringify(tree)]) : Promise.reject(new Error('no answer')));
  return Object.assign(it, { manager: () => ({ open }) });
}
