import { mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { onTestFinished } from 'vitest';
import { HostFiles } from '../../../agent/util/host-files.ts';

/** A made-up host. An entry is a file's contents, `{ link }` or `{ script }`; `null` removes it. */
export function tree(entries = {}) {
  const root = mkdtempSync(join(tmpdir(), 'berth-host-'));
  onTestFinished(() => rmSync(root, { recursive: true }));
  const write = (changes) => {
    for (const [name, entry] of Object.entries(changes)) {
      const path = join(root, name);
      mkdirSync(dirname(path), { recursive: true });
      rmSync(path, { recursive: true, force: true });
      if (typeof entry === 'string' || Buffer.isBuffer(entry)) writeFileSync(path, entry);
      else if (entry?.link) symlinkSync(entry.link, path);
      else if (entry) writeFileSync(path, `#!/bin/sh\n${entry.script}\n`, { mode: 0o755 });
    }
  };
  write(entries);
  return { root, files: new HostFiles(root), write };
}

/** Runs a probe once. */
export async function find(probe) {
  const warnings = [];
  return { ...(await probe.find((message) => warnings.push(message))), warnings };
}
