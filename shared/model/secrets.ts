import { z } from 'zod';

const MIB = 1024 * 1024;

/** The manual states these limits. A stack's contents, in base64, leave a third of a request for its services. */
export const FILE_LIMITS = {
  /** The size of one secret, config or bind, including its file names. */
  bytes: 2 * MIB,
  stackBytes: 4 * MIB,
  entries: 1000,
  stackEntries: 5000,
  depth: 16,
} as const;

export const MAX_OWNER_ID = 2 ** 32 - 2;

const access = {
  uid: z.int().min(0).max(MAX_OWNER_ID).optional(),
  gid: z.int().min(0).max(MAX_OWNER_ID).optional(),
  mode: z.int().min(0).max(0o777).optional(),
};

export const ObjectKind = z.enum(['secret', 'config']);

export const ObjectName = z
  .string()
  .regex(/^\w[\w.-]{0,199}$/, 'a name is up to 200 letters, digits, ".", "-" and "_", and starts with no "." or "-"');

/** A secret, a config or a copy of a read-only bind from the project's folder, as a container gets it. */
export const FileMount = z.object({
  kind: z.enum([...ObjectKind.options, 'bind']),
  /**
   * The key in the Compose file, an external secret's name in the cluster, or a bind's path in the project's folder.
   */
  name: z.string().max(4096),
  target: z.string().max(4096),
  /** An owner or mode here overrides those of the entries. */
  ...access,
  /** The content comes from `berth secret create`, not from the deploy. */
  external: z.boolean().optional(),
  /** The content is a template, which the manager expands for each task. */
  template: z.boolean().optional(),
  /** A keyed digest of the content. The manager fills it in. */
  version: z.string().max(64).optional(),
});

/** `path` is empty for the top entry, and otherwise relative to it. */
const common = { path: z.string().max(4096), ...access };

const Entry = z.discriminatedUnion('type', [
  z.object({ type: z.literal('file'), ...common, base64: z.base64() }),
  z.object({ type: z.literal('folder'), ...common }),
  z.object({ type: z.literal('link'), ...common, to: z.string().regex(/^[^\0]{1,4095}$/) }),
]);

export type Entry = z.infer<typeof Entry>;

export function sizeOf(entries: Entry[]): number {
  const bodyBytes = (entry: Entry): number =>
    entry.type === 'file'
      ? Buffer.byteLength(entry.base64, 'base64')
      : Buffer.byteLength(entry.type === 'link' ? entry.to : '');
  return entries.reduce((sum, entry) => sum + Buffer.byteLength(entry.path) + bodyBytes(entry), 0);
}

/** Whether each entry lies in a folder listed before it. Writing such entries in order can't escape the top folder. */
function isTree([top, ...rest]: Entry[]): boolean {
  if (top?.path !== '' || top.type === 'link') return false;
  const types = new Map<string, Entry['type']>([['', top.type]]);
  return rest.every(({ path, type }) => {
    const names = path.split('/');
    const isPlain = names.length <= FILE_LIMITS.depth && names.every((name) => !/^\.{0,2}$|\0/.test(name));
    if (!isPlain || types.has(path) || types.get(names.slice(0, -1).join('/')) !== 'folder') return false;
    types.set(path, type);
    return true;
  });
}

/** The content of a secret, config or bind: one file, or a folder with everything in it. */
export const Tree = z
  .array(Entry)
  .max(FILE_LIMITS.entries)
  .refine(isTree, 'each entry must lie in a folder that is listed before it')
  .refine((entries) => sizeOf(entries) <= FILE_LIMITS.bytes, `it is larger than ${FILE_LIMITS.bytes / MIB} MiB`);

/** The contents that a deploy sends with its services, by `contentKey`. */
export const FileContents = z.record(z.string(), Tree);

export function contentKey({ kind, name }: Pick<FileMount, 'kind' | 'name'>): string {
  return `${kind}:${name}`;
}

export function treeOf(bytes: Buffer): Tree {
  return [{ type: 'file', path: '', mode: 0o444, base64: bytes.toString('base64') }];
}

/** Whether the file must be kept off the node's disk. A template counts, because it can quote a secret. */
export function isSensitive({ kind, template }: FileMount): boolean {
  return kind === 'secret' || template === true;
}

export type ObjectKind = z.infer<typeof ObjectKind>;
export type FileMount = z.infer<typeof FileMount>;
export type Tree = z.infer<typeof Tree>;
export type FileContents = z.infer<typeof FileContents>;
