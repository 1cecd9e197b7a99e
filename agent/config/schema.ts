import { z } from 'zod';
import { NodeLabels } from '../../shared/model/values.ts';
import { parseDurationMs } from '../../shared/util/quantity.ts';
import { didYouMean } from '../../shared/util/suggest.ts';

// The schema of the agent's config file. Every scalar arrives as a string, exactly as written, so `rack: 010` and
// `version: 1.10` aren't changed by being read as numbers.

const MAX_ITEMS = 1000;

function text(maxLength: number): z.ZodString {
  return z.string('expected text').max(maxLength, `it is longer than ${maxLength} characters`);
}

/** A key with no value counts as absent. */
function optional<Schema extends z.ZodType>(schema: Schema): z.ZodOptional<z.ZodPreprocess<z.ZodOptional<Schema>>> {
  return z.preprocess((value) => value ?? undefined, schema.optional()).optional();
}

function section<Shape extends z.ZodRawShape>(shape: Shape): z.ZodObject<Shape, z.core.$strict> {
  const keys = Object.keys(shape);
  return z.strictObject(shape, {
    error: (issue) =>
      issue.code === 'unrecognized_keys'
        ? `unknown key${didYouMean(issue.keys[0] ?? '', keys) || `; the keys here are ${keys.join(', ')}`}`
        : `expected a mapping with ${keys.join(', ')}`,
  });
}

function mapping<Value extends z.ZodType>(key: z.ZodString, value: Value): z.ZodRecord<z.ZodString, Value> {
  return z.record(key, value, {
    error: (issue) => (issue.code === 'invalid_key' ? issue.issues[0]?.message : 'expected a mapping of KEY: VALUE'),
  });
}

function list<Item extends z.ZodType>(item: Item): z.ZodArray<Item> {
  return z.array(item, 'expected a list').max(MAX_ITEMS, `it has more than ${MAX_ITEMS} items`);
}

const Word = text(255).min(1, 'it is empty');
const Name = Word.regex(/^\w[\w.-]*$/, 'a name is made of letters, digits, ".", "-" and "_"');
const Value = z.preprocess((value) => (value === null ? '' : value), text(1000));
const Path = text(4096).regex(/^\/\P{Cc}*$/u, 'expected a path that starts with "/"');
const Flag = z.stringbool('expected true or false');
const Count = text(255)
  .regex(/^\d{1,15}(\.0*)?$/, 'expected a whole number, 0 or more')
  .transform(Number);

/** A task is told its ids as one text, with commas between them. */
const Ids = list(Word.regex(/^[^,\s]+$/, 'an id has no comma and no space')).superRefine((ids, context) => {
  const repeated = ids.findIndex((id, index) => ids.indexOf(id) < index);
  if (repeated >= 0) context.addIssue({ code: 'custom', path: [repeated], message: 'this id is listed twice' });
});

/** The value's shape picks the schema, because a union's error wouldn't say what is wrong. */
const CountOrIds = z.unknown().transform((value, context) => {
  const { data, error } = (Array.isArray(value) ? Ids : Count).safeParse(value);
  for (const { path, message } of error?.issues ?? []) context.addIssue({ code: 'custom', path, message });
  return data ?? z.NEVER;
});

export const Cpus = text(255)
  .regex(/^(\d{1,6}(\.\d*)?|\.\d+)(e[+-]?0?\d)?$/i, 'expected a number of CPUs, such as 0.5')
  .transform(Number);

/**
 * `512m` and `512MiB` count in 1024s, and `512MB` in 1000s. A small number with no unit is refused as a likely mistake.
 */
export const Bytes = text(255).transform((written, context) => {
  const [, amount, prefix = '', suffix = ''] = /^(\d{1,15}(?:\.\d+)?) ?([kmgt]?)(ib?|b)?$/i.exec(written) ?? [];
  const base = suffix.toLowerCase() === 'b' ? 1000 : 1024;
  const bytes = Math.round(Number(amount) * base ** ['', 'k', 'm', 'g', 't'].indexOf(prefix.toLowerCase()));
  if (bytes === 0 || (prefix ? bytes > 0 : bytes >= 1024 ** 2)) return bytes;
  context.addIssue('expected a size with its unit, such as 512MiB or 2GiB');
  return z.NEVER;
});

const Budget = z.preprocess((value) => (/^(off|false|no)$/i.test(String(value)) ? '0' : value), Bytes);

const KeepMs = text(255)
  .regex(/^(forever|0|(\d+(ms|[smhd]))+)$/, 'expected a duration such as 12h or 7d, or "forever"')
  .transform((written) => (written === 'forever' ? Number.MAX_SAFE_INTEGER : parseDurationMs(written)));

const Device = section({
  vendor: Name,
  type: Name,
  model: optional(Word),
  id: Word,
  paths: optional(list(Path)),
  attributes: optional(mapping(Name, Value)),
});

const Devices = list(Device).superRefine((devices, context) => {
  const ids = new Set<string>();
  for (const [index, { id }] of devices.entries()) {
    if (ids.has(id)) context.addIssue({ code: 'custom', path: [index, 'id'], message: 'another device has this id' });
    ids.add(id);
  }
});

const Timeout = text(255)
  .regex(/^[1-9]\d{0,3}(ms|s|m)$/, 'expected a time with its unit, such as 30s or 5m')
  .transform(parseDurationMs);

/** Accepts `unix://` too, because people copy the value from the plugin's own flag, which is a URL. */
const Socket = text(4096)
  .transform((written) => written.replace(/^unix:(\/\/)?/, ''))
  .pipe(Path.max(107, "a socket's path takes at most 107 characters"));

const CsiSecrets = mapping(Name, text(4096));

const CsiPlugin = section({
  socket: Socket,
  controller_socket: optional(Socket),
  attach: optional(Flag),
  mount_dir: optional(Path),
  timeout: optional(Timeout),
  secrets: optional(CsiSecrets),
  /** By volume id. They are added to `secrets`, and override those of the same name. */
  volume_secrets: optional(mapping(Word, CsiSecrets)),
});

export const AgentConfig = section({
  datacenter: optional(Word),
  class: optional(Word),
  labels: optional(mapping(NodeLabels.keyType, Value)),
  host_volumes: optional(mapping(Name, section({ path: Path, read_only: optional(Flag) }))),
  generic_resources: optional(mapping(Name, CountOrIds)),
  devices: optional(Devices),
  images: optional(section({ keep_unused: optional(KeepMs), pre_pull: optional(Budget) })),
  reserved: optional(section({ memory: optional(Bytes), cpus: optional(Cpus) })),
  csi: optional(mapping(Name, CsiPlugin)),
  cni: optional(section({ config_dirs: optional(list(Path)), bin_dirs: optional(list(Path)) })),
});

export type AgentConfig = z.infer<typeof AgentConfig>;
export type CsiPluginConfig = z.infer<typeof CsiPlugin>;
