// Detects duplicate writers: two containers that run the same program on the same data, such as two PostgreSQL servers
// on one folder. The agent checks before each start, and the manager before each change to a service.
import { posix } from 'node:path';
import { z } from 'zod';
import { sha256 } from '../util/canonical.ts';
import type { ContainerSpec } from './spec.ts';
import { isLocalVolume, isSystemPath } from './storage.ts';

/** What the check needs to know about a container, or about all the containers of a service. */
export const Writer = z.object({
  /** Its Berth stack, Compose project or Swarm stack. */
  stack: z.string().optional(),
  /** The service's name, without the stack's. */
  service: z.string().optional(),
  /** Its image's id, if known, and its names without registry, owner or tag. */
  images: z.array(z.string()),
  /** `IMAGE_PROGRAM`, or a hash of the command. It is a hash because the command may hold a secret. */
  program: z.string(),
  mounts: z.array(
    z.object({
      /** As `storageOf` gives it. */
      source: z.string(),
      target: z.string(),
      writes: z.boolean(),
      /** The image declares a `VOLUME` there. */
      isImageVolume: z.boolean().optional(),
    }),
  ),
});

export type Writer = z.infer<typeof Writer>;
type WriterMount = Writer['mounts'][number];

/** The `program` of a container that runs its image's usual program, with any options. */
export const IMAGE_PROGRAM = '';

/** Images with these names run whatever program they are given. */
const INTERPRETER = /^(bash|busybox|bun|deno|java|node|perl|php|python|ruby)$/;
/** Targets for logs, caches and the like. Two databases that differ only in these are still duplicate writers. */
const SCRATCH_TARGET = /(^|\/)(logs?|cache|te?mp|run|backups?|secrets)(\/|$)/;

export function imageName(reference: string): string {
  return posix.basename(reference.replace(/@.*/, '')).replace(/:.*/, '');
}

/** Whether a command is the image's server with other options, as `redis-server --save 60 1` is for `redis`. */
function isServerOf(image: string, [first = '-', second = '-']: string[]): boolean {
  if (first.startsWith('-')) return true;
  const isNamedLikeImage = ['', 'd', '-server'].some((suffix) => posix.basename(first) === image + suffix);
  return isNamedLikeImage && !INTERPRETER.test(image) && /^[-/]/.test(second);
}

/**
 * Identifies the program that a container runs, ignoring its options. `entrypoint` and `command` are the spec's
 * overrides.
 */
export function programOf(images: string[], entrypoint: string[] | undefined, command: string[] = []): string {
  const words = [...(entrypoint ?? []), ...command];
  if (images.some((image) => isServerOf(image, words))) return IMAGE_PROGRAM;
  return sha256(JSON.stringify(words.filter((word) => !word.startsWith('-'))));
}

/** Where a volume's files are. Volumes of two names are the same data if they mount one folder or share. */
export function storageOf(volume: string, driver: string | undefined, options: Record<string, string> = {}): string {
  const { device, o = '' } = options;
  if (device === undefined || (driver ?? 'local') !== 'local') return volume;
  if (isLocalVolume(driver, options)) return device.startsWith('/') ? device : volume;
  return `${/(?:^|,)addr=([^,]*)/.exec(o)?.[1] ?? ''}${device}`;
}

/** Describes a service as a `Writer`. Mounts whose target is in `multiWriter` don't count as written. */
export function writerOf(stack: string, service: string, container: ContainerSpec, multiWriter: string[] = []): Writer {
  const { image, entrypoint, command, mounts = [], files = [] } = container;
  const images = [imageName(image)];
  const mounted = mounts.flatMap((mount): WriterMount[] => {
    const { target, readOnly } = mount;
    const writes = !readOnly && !multiWriter.includes(target);
    if (mount.type === 'tmpfs') return [];
    if (mount.type === 'csi') return [{ source: `${mount.plugin}:${mount.volumeId}`, target, writes }];
    if (!mount.source || isSystemPath(mount.source)) return [];
    if (mount.type !== 'volume') return [{ source: mount.source, target, writes }];
    const source = storageOf(mount.source, mount.driver, mount.driverOptions);
    return [{ source: mount.subpath ? `${source}/${mount.subpath}` : source, target, writes }];
  });
  const configs = files
    .filter(({ kind }) => kind !== 'secret')
    .map(({ name, version = name, target }) => ({ source: `config:${version}`, target, writes: false }));
  return {
    stack,
    service: service.slice(stack.length + 1),
    images,
    program: programOf(images, entrypoint, command),
    mounts: [...mounted, ...configs],
  };
}

/** Whether `outer` shows its container, at `inner`'s target, the files that `inner` mounts there. */
function covers(outer: WriterMount, inner: WriterMount): boolean {
  const below = inner.target.slice(outer.target.length);
  return `${inner.target}/`.startsWith(`${outer.target}/`) && outer.source + below === inner.source;
}

/** Whether a path in a container is where databases and the like keep their files. */
export function isStateFolder(target: string): boolean {
  return target.startsWith('/var/lib/');
}

/** Whether the mount holds a program's own state, as opposed to files that the program works on. */
function isState({ target, isImageVolume }: WriterMount): boolean {
  return isImageVolume === true || isStateFolder(target);
}

/**
 * The mount of `own` that `other` would be a duplicate writer of, if any. Different programs may share a folder, and so
 * may two copies of one program that each have their own config.
 */
export function sharedDataMount(own: Writer, other: Writer): WriterMount | undefined {
  const [written, theirs] = [own.mounts.filter(({ writes }) => writes), other.mounts.filter(({ writes }) => writes)];
  if (own.service !== undefined && own.stack === other.stack && own.service === other.service)
    return written.find((mount) => theirs.some((each) => each.source === mount.source));
  if (own.program !== other.program || !own.images.some((image) => other.images.includes(image))) return undefined;
  const shared = written.filter((mount) => theirs.some((each) => covers(each, mount) || covers(mount, each)));
  const configs = own.mounts.filter(
    ({ source, target }) =>
      !SCRATCH_TARGET.test(target) && other.mounts.some((each) => each.target === target && each.source !== source),
  );
  if (configs.length === 0) return shared[0];
  return configs.some((mount) => mount.writes && isState(mount)) ? undefined : shared.find(isState);
}
