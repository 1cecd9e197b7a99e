// Replaces the compiler's dist/cli/main.js with a bundle. Node takes longer to find and link a thousand modules than to
// run them, and keeps the text of each in memory. Every `import()` is still a file of its own.
import { readdir, readFile, rm, writeFile } from 'node:fs/promises';
import { dirname, join, relative } from 'node:path';
import { build, type Metafile, type Plugin } from 'esbuild';
import { ROOT } from '../checkout.ts';

const CHUNK = 'chunk-';
const NOTICES = 'NOTICES.txt';

/** Loaded from node_modules, if at all. */
const LEFT_OUT = [
  // These read files of their own.
  'lmdb',
  'etcd3',
  '@grpc/grpc-js',
  'protobufjs',
  // It imports its own CommonJS files late.
  'systeminformation',
  // Fastify's, for what Berth doesn't use. A `require` can't be split off, so their text would stay in memory.
  '@fastify/ajv-compiler',
  '@fastify/fast-json-stringify-compiler',
  'light-my-request',
];

/** Modules that a library loads at once, by the end of their path, and what stands in for each. */
const STAND_INS: [path: RegExp, contents: string][] = [
  [/zod\/v4\/locales\/index\.js$/, "export { default as en } from './en.js';"],
  [
    /docker-modem\/lib\/ssh\.js$/,
    "module.exports = (options) => requireInstalled('docker-modem/lib/ssh.js')(options);",
  ],
  // dockerode uses these only to build images, which the agent never does. They would load gRPC, protobufjs and tar-stream.
  [/node_modules\/(dockerode\/lib\/(session|buildkit)\.js$|tar-fs\/|@balena\/dockerignore\/)/, 'module.exports = {};'],
];

/** The CommonJS libraries need a `require`. The bundler doesn't follow one by another name. */
const BANNER = `import { createRequire as requireFrom } from 'node:module';
const require = requireFrom(import.meta.url), requireInstalled = require;`;

const standIns: Plugin = {
  name: 'stand-ins',
  setup({ onLoad }) {
    for (const [filter, contents] of STAND_INS) onLoad({ filter }, () => ({ contents }));
  },
};

/** Bundled, a CommonJS package would give `import()` a default export and no other. Import one of ours that imports it. */
const latePackages: Plugin = {
  name: 'late-packages',
  setup({ onResolve }) {
    onResolve({ filter: /^[^.]/ }, ({ kind }) => (kind === 'dynamic-import' ? { external: true } : undefined));
  },
};

/** Code goes into a chunk by which `import()`s reach it. If all reach these, a command loads a few chunks and not thirty. */
const COMMON = ['cli/program.ts', 'cli/output/views.ts'];

const commonChunk: Plugin = {
  name: 'common-chunk',
  setup({ onResolve, onLoad }) {
    onResolve({ filter: /^\..*\.ts$/ }, ({ path, kind, resolveDir }) =>
      kind === 'dynamic-import' ? { path: relative(ROOT, join(resolveDir, path)), namespace: 'late' } : undefined,
    );
    onLoad({ filter: /^/, namespace: 'late' }, ({ path }) => ({
      contents: `${COMMON.map((file) => `import './${file}';`).join('')} export * from './${path}';`,
      resolveDir: ROOT,
    }));
  },
};

/** An `import` of one of Node's own runs all its lazy getters, which load a fetch client, Web Crypto and the public roots. */
const lazyBuiltins: Plugin = {
  name: 'lazy-builtins',
  setup({ onResolve, onLoad }) {
    onResolve({ filter: /^node:/ }, ({ path, kind }) =>
      kind === 'import-statement' ? { path, namespace: 'builtin' } : undefined,
    );
    onLoad({ filter: /^/, namespace: 'builtin' }, ({ path }) => ({
      contents: `module.exports = process.getBuiltinModule('${path}');`,
    }));
  },
};

/** A module's `import.meta` goes on naming the place where the compiler puts it, so it finds what lies near that. */
const ownPlaces: Plugin = {
  name: 'own-places',
  setup({ onLoad }) {
    onLoad({ filter: /\.ts$/ }, async ({ path }) => {
      const place = `../${relative(ROOT, path).replace(/\.ts$/, '.js')}`;
      const contents = (await readFile(path, 'utf8'))
        .replaceAll('import.meta.url', `new URL('${place}', import.meta.url).href`)
        .replaceAll('import.meta.dirname', `(import.meta.dirname + '/${dirname(place)}')`)
        .replaceAll('import.meta.filename', `(import.meta.dirname + '/${place}')`);
      return { contents, loader: 'ts' };
    });
  },
};

/** Such an import would fail only when it is reached. */
function refuseLateCommonJs({ inputs }: Metafile): void {
  for (const [importer, { imports }] of Object.entries(inputs)) {
    const late = imports.find(({ kind, path }) => kind === 'dynamic-import' && inputs[path]?.format === 'cjs');
    if (late) throw new Error(`${importer} imports ${late.path} late, which can't be bundled; list it in LEFT_OUT`);
  }
}

async function noticeOf(folder: string): Promise<string> {
  const { name, version, license } = JSON.parse(await readFile(join(folder, 'package.json'), 'utf8'));
  const files = (await readdir(folder)).filter((file) => /^(licen[cs]e|notice|copyright)/i.test(file));
  const texts = await Promise.all(files.map((file) => readFile(join(folder, file), 'utf8')));
  return [`==== ${name} ${version} (${license})`, ...texts.map((text) => text.trim())].join('\n\n');
}

async function noticesFor({ inputs }: Metafile): Promise<string> {
  const packages = Object.keys(inputs).flatMap((path) => /^.*node_modules\/(?:@[^/]+\/)?[^/]+/.exec(path) ?? []);
  const notices = await Promise.all([...new Set(packages)].sort().map((folder) => noticeOf(join(ROOT, folder))));
  return `main.js and ${CHUNK}*.js hold code of these packages.\n\n${notices.join('\n\n')}\n`;
}

export async function buildBundle(folder = join(ROOT, 'dist/cli')): Promise<void> {
  const { metafile } = await build({
    absWorkingDir: ROOT,
    entryPoints: ['cli/main.ts'],
    outdir: folder,
    chunkNames: `${CHUNK}[hash]`,
    bundle: true,
    splitting: true,
    format: 'esm',
    platform: 'node',
    target: 'node20.19',
    external: LEFT_OUT,
    plugins: [standIns, latePackages, commonChunk, lazyBuiltins, ownPlaces],
    banner: { js: BANNER },
    // Names stay, for stack traces. One dash in a library's comment would have V8 keep a whole file in two bytes a letter.
    minifyWhitespace: true,
    lineLimit: 120,
    legalComments: 'external',
    sourcemap: true,
    sourcesContent: false,
    metafile: true,
  });
  refuseLateCommonJs(metafile);
  await writeFile(join(folder, NOTICES), await noticesFor(metafile));
  const written = new Set(Object.keys(metafile.outputs).map((path) => join(ROOT, path)));
  const chunks = (await readdir(folder)).filter((name) => name.startsWith(CHUNK)).map((name) => join(folder, name));
  await Promise.all(chunks.filter((path) => !written.has(path)).map((path) => rm(path)));
}
