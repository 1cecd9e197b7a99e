import { readdirSync, readFileSync } from 'node:fs';
import { dirname, join, relative } from 'node:path';
import { expect, test } from 'vitest';
import { ROOT } from '../scripts/checkout.ts';

function sourcesIn(folder) {
  const files = readdirSync(join(ROOT, folder), { recursive: true }).filter((name) => name.endsWith('.ts'));
  expect(files).not.toEqual([]);
  return files.map((name) => ({ path: join(folder, name), text: readFileSync(join(ROOT, folder, name), 'utf8') }));
}

/** `file -> import` for each import in a folder that `allowed` doesn't match. Our own are paths from the root. */
function straysIn(folder, allowed) {
  return sourcesIn(folder).flatMap(({ path, text }) =>
    [...text.matchAll(/(?:\bfrom |\bimport\(|^import )'([^']+)'/gm)]
      .map(([, name]) => (name.startsWith('.') ? `/${relative(ROOT, join(ROOT, dirname(path), name))}` : name))
      .filter((name) => !allowed.test(name))
      .map((name) => `${path} -> ${name}`),
  );
}

test.each([
  ['shared', /^[^/]|^\/shared\//],
  ['manager', /^[^/]|^\/(shared|manager)\//],
  ['agent', /^[^/]|^\/(shared|agent)\//],
  ['cli', /^[^/]|^\/(shared|cli)\/|^\/(manager|agent)\/index\.ts$/],
])('%s imports only what it may', (folder, allowed) => {
  expect(straysIn(folder, allowed)).toEqual([]);
});

test.each([
  'state',
  'commands',
  'enforcer',
  'plan',
  'orchestrator',
  'scheduler',
  'views',
  'data',
  'files',
  'images',
  'volumes',
  'network',
])('manager/%s does no I/O and reads no clock', (name) => {
  const folder = `manager/${name}`;
  expect(
    straysIn(folder, /^\/shared\/(?!host\/)|^\/manager\/(?!api|dispatcher|host|store|loop|registry)|^node:path|^zod$/),
  ).toEqual([]);
  const impure = sourcesIn(folder).filter(({ text }) =>
    /Date\.now|new Date\(\)|Math\.random|setTimeout|\bawait\b/.test(text),
  );
  expect(impure.map(({ path }) => path)).toEqual([]);
});
