import { Mount } from '../../../shared/model/mount.ts';
import { cleanPath } from '../schema/mounts.ts';
import { modeBits, size } from '../schema/quantities.ts';
import { canonical, type Draft, type Row } from './draft.ts';
import type { Field } from './field.ts';
import { offeredVolume } from './offered.ts';

/** What Docker gives every tmpfs. */
const TMPFS_DEFAULTS = ['rw', 'noexec', 'nosuid', 'nodev'];

const RECURSIONS = ['disabled', 'writable', 'readonly'] as const;

function mountsRow(translate: (item: Field, draft: Draft) => Mount): Row {
  return (field, draft) => {
    const byTarget = new Map(draft.container.mounts?.map((mount) => [mount.target, mount]));
    for (const item of field.items) {
      const mount = item.check(Mount, translate(item, draft));
      if (!/^(\/.|[A-Za-z]:)/.test(mount.target)) item.node.fail('the target must be an absolute path below "/"');
      if (byTarget.has(mount.target)) item.node.fail('something else is mounted on the same target');
      byTarget.set(mount.target, mount);
    }
    draft.container.mounts = canonical([...byTarget.values()], (mount) => mount.target);
  };
}

export const volumes = mountsRow((item, draft) => {
  const type = item.get('type')?.text;
  const common = { target: item.get('target')?.text ?? '', readOnly: item.get('read_only')?.on };
  // Only Docker Desktop's file sharing ever read it.
  item.get('consistency');
  if (type === 'volume') {
    // The engine gives every volume the shared label.
    if (item.node.get('bind')?.get('selinux')?.text === 'z') item.at('bind.selinux');
    const key = item.get('source')?.text;
    const volume = key === undefined ? undefined : draft.project.get('volumes')?.get(key);
    const offered = volume && offeredVolume(volume, common);
    if (offered) return offered;
    const options = { noCopy: item.at('volume.nocopy')?.on, subpath: subpathOf(item.at('volume.subpath')) };
    return { type, ...common, ...options, ...volumeSource(item, volume) };
  }
  if (type === 'tmpfs') {
    return {
      type,
      ...common,
      sizeBytes: item.at('tmpfs.size')?.number || undefined,
      mode: item.at('tmpfs.mode')?.number,
    };
  }
  if (type !== 'bind') return item.node.fail(`Berth can't mount the type ${type}; it mounts volume, bind and tmpfs`);
  const bind = item.get('bind');
  checkBindSource(item.get('source'), draft);
  const recursive = bind?.get('recursive')?.text;
  const selinux = bind?.get('selinux')?.text;
  return {
    type,
    ...common,
    source: cleanPath(item.get('source')?.text ?? ''),
    // As in Compose: the short form has a `bind`, and a long form without one needs the path to exist.
    createHostPath: (bind && bind.get('create_host_path')?.node.data !== false) || undefined,
    propagation: bind?.get('propagation')?.text,
    recursive: RECURSIONS.find((known) => known === recursive),
    selinux: selinux === 'z' || selinux === 'Z' ? selinux : undefined,
  };
});

function checkBindSource(source: Field | undefined, { warn }: Draft): void {
  if (source && /^([A-Za-z]:|\\\\)/.test(source.text))
    source.node.fail(
      "this is a Windows path, and nodes run Linux; name a volume, or a path of the node's that starts with /",
    );
  if (source?.text.includes('\\'))
    warn(
      source,
      'a backslash is part of a name on Linux, so this is not the folder that it is on Windows; write / instead',
    );
}

function subpathOf(field: Field | undefined): string | undefined {
  const path = field && cleanPath(field.text);
  if (path && /^(\/|\.\.(\/|$))/.test(path)) field?.node.fail('expected a relative path inside the volume');
  return path === '.' ? undefined : path;
}

function volumeSource(
  item: Field,
  volume: Field | undefined,
): Partial<Omit<Extract<Mount, { type: 'volume' }>, 'type'>> {
  if (!volume) return { labels: item.at('volume.labels')?.dictionary };
  const source = volume.get('name')?.text;
  if (volume.get('external')?.on) return { source, external: true };
  return {
    source,
    driver: volume.get('driver')?.text,
    driverOptions: volume.get('driver_opts')?.dictionary,
    labels: volume.get('labels')?.dictionary,
  };
}

/** `PATH[:OPTION,…]` */
export const tmpfs = mountsRow((item) => {
  const [path = '', ...options] = item.text.split(/:(.*)/s).flatMap((part, index) => (index ? part.split(',') : part));
  const mount: Mount = { type: 'tmpfs', target: cleanPath(path) };
  for (const option of options.filter((each) => each && !TMPFS_DEFAULTS.includes(each))) {
    const [name = '', value = ''] = option.split('=');
    if (name === 'ro') mount.readOnly = true;
    else if (name === 'mode') mount.mode = Number(modeBits(item.node.make(value)).data);
    else if (name === 'size' && !value.endsWith('%'))
      mount.sizeBytes = Number(size(item.node.make(value)).data) || undefined;
    else mount.options = [...(mount.options ?? []), option];
  }
  return mount;
});
