import { createHash, type Hash } from 'node:crypto';
import { existsSync, readdirSync, readFileSync, statSync } from 'node:fs';
import { dirname, isAbsolute, join, posix, resolve } from 'node:path';
import { canonicalJson } from '../../../shared/util/canonical.ts';
import type { BuildOrder } from './build.ts';

// A hash of a build's inputs. It lets the manager tell an image that changed because its source was edited from one
// that changed only because a base image or a package was updated.

/** A build that copies more than this gets no hash, so that no deploy reads through a folder of media or data. */
const MAX_FILES = 5000;
const MAX_BYTES = 128 * 1024 ** 2;
/**
 * A build with one of these flags gets no hash: it asks for a fresh result, or takes files from outside the context.
 */
const UNHASHED_FLAGS = ['--pull', '--no-cache', '--no-cache-filter', '--build-context'];

/** The paths that a Dockerfile copies or mounts from its context, as they are written there. */
function sourcesOf(dockerfile: string): string[] {
  const lines = dockerfile
    .replace(/^\s*#.*\n/gm, '')
    .replace(/[\\`][ \t]*\r?\n/g, '')
    .split('\n');
  return lines.flatMap((line) => {
    const [instruction = '', ...words] = line
      .trim()
      .replace(/^ONBUILD\s+/i, '')
      .split(/\s+/);
    if (/^(COPY|ADD)$/i.test(instruction) && !words.some((word) => word.startsWith('--from=')))
      return words.filter((word) => !word.startsWith('--')).slice(0, -1);
    const isBind = (word: string): boolean =>
      word.startsWith('--mount=') && !/type=(cache|secret|ssh|tmpfs)|from=/.test(word);
    return words.some(isBind) ? ['.'] : [];
  });
}

/**
 * Widens a source that isn't a literal path (a pattern, a variable or a quoted name) to the folder that contains it.
 */
function nearestExisting(context: string, source: string): string {
  let path = join(context, posix.resolve('/', source));
  while (!existsSync(path)) path = dirname(path);
  return path;
}

/** Adds the files under `roots` to the hash. Returns false if they exceed the limits. */
function addFiles(hash: Hash, context: string, roots: string[]): boolean {
  const paths = new Set(roots);
  let bytes = 0;
  for (const path of paths) {
    const stats = statSync(path);
    bytes += stats.size;
    if (paths.size > MAX_FILES || bytes > MAX_BYTES) return false;
    // Only the owner's right to execute is the same in every checkout.
    hash.update(`${path.slice(context.length)}\0${stats.mode & 0o100}\0${stats.isFile() && stats.size}\0`);
    if (stats.isFile()) hash.update(readFileSync(path));
    if (stats.isDirectory()) for (const name of readdirSync(path).sort()) paths.add(join(path, name));
  }
  return true;
}

/**
 * Hashes a build's settings, its Dockerfile and the files that it copies. Returns undefined if an edit could go
 * unnoticed, and the build's result is then always deployed. `otherBuilds` are the images that the stack's other
 * services build.
 */
export function sourceHashOf({ build, platforms, contexts }: BuildOrder, otherBuilds: string[]): string | undefined {
  const { context, args, options } = build;
  const isFresh = build.isForced || options.some(({ flag }) => UNHASHED_FLAGS.includes(flag));
  if (isFresh || !isAbsolute(context) || Object.keys(contexts).length > 0) return undefined;
  try {
    const file = resolve(context, build.dockerfile ?? 'Dockerfile');
    const dockerfile = build.dockerfileInline ?? readFileSync(file, 'utf8');
    const settings = canonicalJson({ dockerfile, args, options, platforms });
    const sources = sourcesOf(dockerfile);
    const isOnOtherBuild = otherBuilds.some((image) => settings.includes(image.replace(/:[^/]*$/, '')));
    if (isOnOtherBuild || sources.some((source) => /:\/\/|git@/.test(source))) return undefined;
    const hash = createHash('sha256').update(settings);
    for (const ignores of [join(context, '.dockerignore'), `${file}.dockerignore`])
      if (existsSync(ignores)) hash.update(readFileSync(ignores));
    const roots = sources.map((source) => nearestExisting(context, source));
    return addFiles(hash, context, roots) ? hash.digest('hex') : undefined;
  } catch {
    // An unreadable file may be one that the build ignores. If the build does need it, the build reports that.
    return undefined;
  }
}
