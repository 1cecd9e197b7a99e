// Holds the source to the layout in docs/architecture.md.
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { dirname, join, relative } from 'node:path';
import { expect, test } from 'vitest';
import { ROOT } from '../scripts/checkout.ts';

const IMPORT = /^(?:import|export) (type )?[^;']*?\bfrom '([^']+)'|^import '([^']+)'|\bimport\('([^']+)'\)/gm;

function filesIn(folder) {
  return readdirSync(join(ROOT, folder), { recursive: true })
    .filter((name) => /\.tsx?$/.test(name))
    .map((name) => join(folder, name));
}

const SOURCES = new Map(
  ['shared', 'manager', 'agent', 'cli'].flatMap(filesIn).map((path) => [path, readFileSync(join(ROOT, path), 'utf8')]),
);

/** Every import in the source. `to` is a path from the root for a file of ours, and otherwise a package's name. */
const IMPORTS = [...SOURCES].flatMap(([from, text]) =>
  [...text.matchAll(IMPORT)].map(([, type, ...names]) => {
    const name = names.find(Boolean);
    const isOurs = name.startsWith('.');
    return { from, to: isOurs ? join(dirname(from), name) : name, isOurs, isType: Boolean(type) };
  }),
);

const shown = (imports) => imports.map(({ from, to }) => `${from} imports ${to}`);

/** The starts, and everything that `next` leads to from them. */
function reachable(starts, next) {
  const found = new Set(starts);
  for (const each of found) for (const other of next(each)) found.add(other);
  return found;
}

test.each([
  ['shared/', /^shared\//],
  ['manager/', /^(shared|manager)\//],
  ['manager/core/', /^(shared|manager\/core)\//],
  ['agent/', /^(shared|agent)\//],
  ['cli/', /^(shared|cli)\/|^(manager|agent)\/index\.ts$/],
])('%s imports only %s', (folder, allowed) => {
  const own = IMPORTS.filter(({ from, isOurs }) => isOurs && from.startsWith(folder));
  expect(own).not.toEqual([]);
  expect(shown(own.filter(({ to }) => !allowed.test(to)))).toEqual([]);
});

test('manager/core, with all the code that it loads, does no I/O and reads no clock', () => {
  const loaded = IMPORTS.filter(({ isType }) => !isType);
  const files = reachable(filesIn('manager/core'), (file) =>
    loaded.filter(({ from, isOurs }) => isOurs && from === file).map(({ to }) => to),
  );
  // node:net is for isIP, node:crypto for hashes, and node:module for loading a parser on first use.
  const pure = /^(zod|re2js|cron-parser|ipaddr\.js|semver\/.*|node:(path|net|crypto|module))$/;
  expect(shown(loaded.filter(({ from, to, isOurs }) => files.has(from) && !isOurs && !pure.test(to)))).toEqual([]);
  const impure = /Date\.now|new Date\(\)|performance\.now|Math\.random|setTimeout|process\.\w|\bawait /;
  const code = (file) => SOURCES.get(file).replace(/\/\*\*.*?\*\/|^\s*\/\/[^\n]*/gms, '');
  expect([...files].filter((file) => impure.test(code(file)))).toEqual([]);
});

test('no folder is in a circle of imports with the files and folders beside it', () => {
  // Each import, as one between two entries of the deepest folder that holds both of its ends.
  const edges = IMPORTS.filter(({ isOurs }) => isOurs).map((each) => {
    const [from, to] = [each.from.split('/'), each.to.split('/')];
    const depth = from.findIndex((name, index) => name !== to[index]) + 1;
    return { ...each, source: from.slice(0, depth).join('/'), target: to.slice(0, depth).join('/') };
  });
  const targets = new Map();
  for (const { source, target } of edges) targets.set(source, (targets.get(source) ?? new Set()).add(target));
  const circular = edges.filter(
    ({ to, source, target }) => target !== to && reachable([target], (entry) => targets.get(entry) ?? []).has(source),
  );
  expect(shown(circular)).toEqual([]);
});

test('the agent talks to Docker only through agent/docker/', () => {
  const users = IMPORTS.filter(({ to, isType }) => /^docker(ode|-modem)/.test(to) && !isType);
  expect(users).not.toEqual([]);
  expect(shown(users.filter(({ from }) => /^agent\/(?!docker\/)/.test(from)))).toEqual([]);
});

test('the tests mirror the folders of the source', () => {
  const tests = ['shared', 'manager', 'agent', 'cli', 'scripts'].flatMap((folder) => filesIn(join('test', folder)));
  const folders = new Set(tests.filter((path) => path.endsWith('.test.ts')).map(dirname));
  expect([...folders].filter((folder) => !existsSync(join(ROOT, relative('test', folder))))).toEqual([]);
});
