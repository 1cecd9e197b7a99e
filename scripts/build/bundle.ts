// Replaces the compiler's dist/cli/main.js with a bundle. Node takes longer to find and link a thousand modules than to
// run them, and keeps the text of each in memory. Every `import()` is still a file of its own.
import { readdir, readFile, rm, writeFile } from 'node:fs/promises';
import { dirname, join, relative } from 'node:path';
import { build, type Metafile, type Plugin } from 'esbuild';
import { ROOT } from '../checkout.ts';

const CHUNK = 'chunk-';
const NOTICES = 'NOTICES.txt';

/** Packages that stay out of the bundle, and are loaded from node_modules if at all. */
const LEFT_OUT = [
  // These read files of their own.
  'lmdb',
  'etcd3',
  '@grpc/grpc-js',
  'protobufjs',
  // This one loads its own CommonJS files with `import()`.
  'systeminformation',
  // Fastify requires these for features that Berth doesn't use. A `require` can't be split into a chunk, so their text
  // would stay in memory.
  '@fastify/ajv-compiler',
  '@fastify/fast-json-stringify-compiler',
  'light-my-request',
];

/** Modules that a library loads eagerly and Berth seldom or never needs, each with the source that replaces it. */
const STAND_INS: [path: RegExp, contents: string][] = [
  [/zod\/v4\/locales\/index\.js$/, "export { default as en } from './en.js';"],
  [
    /docker-modem\/lib\/ssh\.js$/,
    "module.exports = (options) => requireInstalled('docker-modem/lib/ssh.js')(options);",
  ],
  // dockerode uses these only to build images, which the agent never does. They would load gRPC, protobufjs and tar-stream.
  [/node_modules\/(dockerode\/lib\/(session|buildkit)\.js$|tar-fs\/|@balena\/dockerignore\/)/, 'module.exports = {};'],
];

/**
 * The CommonJS libraries need a `require`. `requireInstalled` is the same function under a name that the bundler
 * doesn't follow.
 */
const BANNER = `import { createRequire as requireFrom } from 'node:module';
const require = requireFrom(import.meta.url), requireInstalled = require;`;

const standIns: Plugin = {
  name: 'stand-ins',
  setup({ onResolve, onLoad }) {
    for (const [filter, contents] of STAND_INS) onLoad({ filter }, () => ({ contents }));
    // Commander loads this only for subcommands that are programs of their own. It takes 3 ms of every command.
    onResolve({ filter: /^node:child_process$/ }, ({ importer }) =>
      importer.includes('node_modules/commander/') ? { path: 'nothing', namespace: 'empty' } : undefined,
    );
    onLoad({ filter: /^/, namespace: 'empty' }, () => ({ contents: 'module.exports = {};' }));
  },
};

/**
 * Leaves a package that is loaded with `import()` out of the bundle: bundled, a CommonJS package would have only a
 * default export. To bundle such a package, `import()` a file of Berth's that imports it.
 */
const latePackages: Plugin = {
  name: 'late-packages',
  setup({ onResolve }) {
    onResolve({ filter: /^[^.]/ }, ({ kind }) => (kind === 'dynamic-import' ? { external: true } : undefined));
  },
};

/**
 * esbuild splits code into chunks by which `import()`s reach it. Every `import()` is made to reach these files, so that
 * they and their imports form one chunk, and a command loads a few chunks instead of thirty.
 */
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

/**
 * Gets Node's built-in modules without `import`, which would run all their lazy getters and so load a fetch client, Web
 * Crypto and the root certificates.
 */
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

/**
 * Makes each module's `import.meta` name the path that the compiler gives the module, so that it still finds the files
 * beside that.
 */
const compiledPaths: Plugin = {
  name: 'compiled-paths',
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

/** Fails the build if a CommonJS file is loaded with `import()`. Otherwise that would fail only when it is run. */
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
    plugins: [standIns, latePackages, commonChunk, lazyBuiltins, compiledPaths],
    banner: { js: BANNER },
    // Names are not minified, for stack traces. Comments go: one non-Latin-1 character in a library's comment would
    // make V8 store the whole file at two bytes a character.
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
