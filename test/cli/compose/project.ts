import { mkdirSync, mkdtempSync, realpathSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { expect, onTestFinished } from 'vitest';
import { loadProject, toStackSpec } from '../../../cli/compose/index.ts';
import { StackSpec } from '../../../shared/model/spec.ts';
import { InputError } from '../../../shared/util/errors.ts';

/** Writes files to a folder named `My App` and loads them. A string alone is the compose.yaml. */
export async function load(files, { cwd = '.', ...options } = {}) {
  const parent = realpathSync(mkdtempSync(join(tmpdir(), 'berth-compose-')));
  onTestFinished(() => rmSync(parent, { recursive: true }));
  const dir = join(parent, 'My App');
  mkdirSync(join(dir, cwd), { recursive: true });
  for (const [name, content] of Object.entries(typeof files === 'string' ? { 'compose.yaml': files } : files)) {
    mkdirSync(dirname(join(dir, name)), { recursive: true });
    writeFileSync(join(dir, name), content);
  }
  const standard = { files: [], stack: 'demo', envFiles: [], profiles: [], env: { HOME: '/home/user' } };
  return { ...(await loadProject({ ...standard, ...options, cwd: join(dir, cwd) })), dir };
}

/** A file whose service `web` has these lines, the first of them on line 4. */
export function web(lines, rest = '') {
  return `services:\n  web:\n    image: app\n${lines.replace(/^/gm, '    ')}\n${rest}`;
}

export async function readWeb(lines, rest, options) {
  return (await load(web(lines, rest), options)).config.services.web;
}

export async function translate(files, options) {
  const { stack, warnings } = await toStackSpec(await load(files, options));
  expect(StackSpec.parse(stack)).toStrictEqual(stack);
  return { stack, warnings, service: stack.services[0], container: stack.services[0].task.container };
}

/** The message of the InputError that loading or translating ends in. */
export async function refusal(files, options) {
  const error = await translate(files, options).catch((thrown) => thrown);
  expect(error).toBeInstanceOf(InputError);
  return error.message;
}
