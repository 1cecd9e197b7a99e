// Which fields differ between two releases of a service, for `plan` and `history`.

import type { Plan } from '../../../shared/api/schemas.ts';
import type { FileMount } from '../../../shared/model/secrets.ts';
import { canonicalJson, sameContent } from '../../../shared/util/canonical.ts';
import type { Release } from '../state/records.ts';

type FieldChange = Plan['services'][number]['changes'][number];

/**
 * Only these fields show their values. Commands, labels and mount options may hold a password, as may a field that is
 * added later.
 */
const SAFE =
  /^(image\w*|\w+Config|schedule|restarts|mode|replicas|together|autoUpdate|snapshot(?!\.before)|standby|ports|networks|networkMode|platform|runtime|restart|limits|reservations|stop\w+|device\w+|placement)\b/;

/** Gives each secret and config its own field, such as `secrets.db_password`, so that a change names it. */
function fileFields(files: FileMount[]): Record<string, FileMount[]> {
  const fields: Record<string, FileMount[]> = {};
  for (const file of files) {
    const field = `${file.kind}s.${file.name}`;
    fields[field] ??= [];
    fields[field].push(file);
  }
  return fields;
}

/** For a key that is a flag or a mapping. The flag is a field of its own, so that `true` differs from nothing. */
function switchFields(key: string, value: object | false | undefined): object {
  const settings = Object.entries(value || {}).map(([name, setting]) => [`${key}.${name}`, setting]);
  return { [key]: value && true, ...Object.fromEntries(settings) };
}

function fieldsOf({ name: _, labels, snapshot, standby, task: { container, ...task }, ...release }: Release): object {
  const { files = [], ...settings } = container;
  const copies = { ...switchFields('snapshot', snapshot), ...switchFields('standby', standby) };
  return { ...release, ...copies, 'deploy.labels': labels, ...settings, ...fileFields(files), ...task };
}

function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

/**
 * Shows a value as JSON, but hides the driver options and labels of networks and device requests, which may hold a
 * password.
 */
function withoutOptions(value: unknown): string {
  const hide = (key: string, part: unknown): unknown => (/^(driverOptions|options|labels)$/.test(key) ? '***' : part);
  return JSON.stringify(JSON.parse(canonicalJson(value)), hide);
}

function* differences(field: string, before: unknown, after: unknown): Generator<FieldChange> {
  if (sameContent(before, after)) return;
  const [from, to] = [before ?? {}, after ?? {}];
  if (isRecord(from) && isRecord(to)) {
    for (const key of [...new Set([...Object.keys(from), ...Object.keys(to)])].sort()) {
      yield* differences(field ? `${field}.${key}` : key, from[key], to[key]);
    }
    return;
  }
  const show = (value: unknown): string =>
    typeof value === 'string' ? value : value === undefined ? 'none' : withoutOptions(value);
  yield SAFE.test(field) ? { field, from: show(before), to: show(after) } : { field };
}

export function changesBetween(before: Release, after: Release): FieldChange[] {
  return [...differences('', fieldsOf(before), fieldsOf(after))];
}
