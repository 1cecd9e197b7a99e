import { resolve } from 'node:path';
import { canonical, type Draft } from './draft.ts';
import type { Field } from './field.ts';

const BUILT_IN_PROFILES = ['unconfined', 'builtin'];

/** The engine takes the profile itself, so the nodes need no copy of the file. */
async function profileOf(path: string, item: Field, { loaded }: Draft): Promise<string> {
  const { file, text } = await loaded.read(resolve(loaded.directory, path), item.node);
  try {
    JSON.parse(text);
  } catch {
    item.node.fail(`the seccomp profile${item.node.origin.interpolated ? '' : ` ${file}`} is not valid JSON`);
  }
  // Printing what was parsed would round the 64-bit masks that profiles hold.
  return text.replace(/("[^"\\]*(?:\\.[^"\\]*)*")|\s+/g, '$1');
}

export async function securityOptions(field: Field, draft: Draft): Promise<string[] | undefined> {
  const options: string[] = [];
  for (const item of field.items) {
    const [, name, value] = /^([^=:]+)(?:[=:](.+))?$/s.exec(item.text) ?? [];
    if (value === undefined && name !== 'no-new-privileges') item.node.fail('expected NAME=VALUE or no-new-privileges');
    const isFile = name === 'seccomp' && value !== undefined && !BUILT_IN_PROFILES.includes(value);
    // Always with "=": engines warn of the older ":".
    options.push(value === undefined ? item.text : `${name}=${isFile ? await profileOf(value, item, draft) : value}`);
  }
  return canonical(options);
}
