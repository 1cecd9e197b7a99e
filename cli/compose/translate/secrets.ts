// Translates a service's `secrets` and `configs`.
import { posix } from 'node:path';
import { type FileMount, MAX_OWNER_ID, type ObjectKind, ObjectName } from '../../../shared/model/secrets.ts';
import { canonical, type Draft, type Row } from './draft.ts';
import type { Field } from './field.ts';

const DEFAULT_FOLDERS = { secret: '/run/secrets', config: '/' };

/** A uid or gid. 0 is the default, and is left out. */
function ownerOf(field: Field | undefined): number | undefined {
  if (!field?.text) return undefined;
  if (!/^\d+$/.test(field.text) || field.number > MAX_OWNER_ID) field.node.fail('expected a number, such as "1000"');
  return field.number || undefined;
}

function modeOf(field: Field | undefined, { warn }: Draft): number | undefined {
  if (!field?.text) return undefined;
  const mode = Number.parseInt(field.text, 8);
  if (mode > 0o777) warn(field, 'the bits of a mode above 0777 are not applied');
  return mode & 0o777;
}

function sourceOf(
  kind: ObjectKind,
  key: string,
  draft: Draft,
): Pick<FileMount, 'name' | 'external' | 'template' | 'version'> {
  const declared = draft.project.get(`${kind}s`)?.get(key);
  if (!declared) return { name: key };
  const [driver, engine] = [declared.get('driver'), declared.get('template_driver')];
  if (engine?.text && engine.text !== 'golang') engine.node.fail('the only template driver is "golang"');
  const template = engine?.text ? true : undefined;
  const isOwn = !declared.get('external')?.on && (declared.get('file') || declared.get('environment') || !driver);
  if (driver) draft.warn(driver, `the driver of a ${kind} is not applied${isOwn ? '' : ', so it counts as external'}`);
  const hasContent = ['file', 'environment', 'content'].some((origin) => declared.node.get(origin));
  if (isOwn) return { name: key, template, version: hasContent ? undefined : declared.at('x-berth.version')?.text };
  const name = declared.get('name') ?? declared;
  return { name: name.check(ObjectName, name.text), external: true, template };
}

/**
 * Records only what is mounted where. cli/deploy/binds/ reads the contents later, since an offline plan doesn't need
 * them.
 */
function grants(kind: ObjectKind): Row {
  return (field, draft) => {
    const { container } = draft;
    const files = [...(container.files ?? [])];
    const taken = new Set([...files, ...(container.mounts ?? [])].map(({ target }) => target));
    for (const item of field.items) {
      const key = item.get('source')?.text ?? '';
      const target = posix.resolve(DEFAULT_FOLDERS[kind], item.get('target')?.text || key);
      if (target === '/') item.node.fail('the target must be a path below "/"');
      if (taken.has(target)) item.node.fail('something else is mounted on the same target');
      taken.add(target);
      const [uid, gid, mode] = [ownerOf(item.get('uid')), ownerOf(item.get('gid')), modeOf(item.get('mode'), draft)];
      files.push({ kind, ...sourceOf(kind, key, draft), target, uid, gid, mode });
    }
    container.files = canonical(files, ({ target }) => target);
  };
}

export const SECRET_ROWS: Record<string, Row> = { secrets: grants('secret'), configs: grants('config') };
