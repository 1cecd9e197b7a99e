// Translates `volumes` and `tmpfs`, with the `x-berth` keys that say whether a task stays with its data.

import { relative, sep } from 'node:path';
import { CSI_ACCESS_MODES } from '../../../shared/model/csi.ts';
import { Mount } from '../../../shared/model/mount.ts';
import type { FileMount } from '../../../shared/model/secrets.ts';
import { cleanPath } from '../schema/mounts.ts';
import { modeBits, size } from '../schema/quantities.ts';
import { canonical, type Draft, type Row } from './draft.ts';
import type { Field } from './field.ts';

/** What Docker gives every tmpfs. */
const TMPFS_DEFAULTS = ['rw', 'noexec', 'nosuid', 'nodev'];

const RECURSIONS = ['disabled', 'writable', 'readonly'] as const;

function mountsRow(translate: (item: Field, draft: Draft) => Mount | undefined): Row {
  return (field, draft) => {
    const byTarget = new Map(draft.container.mounts?.map((mount) => [mount.target, mount]));
    for (const item of field.items) {
      const translated = translate(item, draft);
      if (!translated) continue;
      const mount = item.check(Mount, translated);
      if (!/^(\/.|[A-Za-z]:)/.test(mount.target)) item.node.fail('the target must be an absolute path below "/"');
      if (byTarget.has(mount.target)) item.node.fail('something else is mounted on the same target');
      byTarget.set(mount.target, mount);
    }
    draft.container.mounts = canonical([...byTarget.values()], (mount) => mount.target);
  };
}

const mountVolumes = mountsRow((item, draft) => {
  const type = item.get('type')?.text;
  const common = { target: item.get('target')?.text ?? '', readOnly: item.get('read_only')?.on };
  // Counts `consistency` as applied. It only ever mattered to Docker Desktop's file sharing.
  item.get('consistency');
  if (type === 'volume') {
    // Counts `z` as applied, because Docker gives every volume the shared SELinux label anyway.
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
  if (item.at('x-berth.version')) return addStoredCopy(item, draft);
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

/** A bind whose copy the cluster holds, as an exported file has it, is one of the service's files and not a mount. */
function addStoredCopy(item: Field, { container, loaded }: Draft): undefined {
  const name =
    relative(loaded.directory, item.get('source')?.text ?? '')
      .split(sep)
      .join('/') || '.';
  const copy: FileMount = {
    kind: 'bind',
    name,
    target: item.get('target')?.text ?? '',
    version: item.at('x-berth.version')?.text,
  };
  if (!/^\/./.test(copy.target)) item.node.fail('the target must be an absolute path below "/"');
  if (!item.get('read_only')?.on)
    item.node.fail('the copy that "x-berth.version" names is read-only; add "read_only: true"');
  container.files = canonical([...(container.files ?? []), copy], ({ target }) => target);
}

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

/** A volume that a node or a CSI plugin offers, rather than one of the engine's. */
function offeredVolume(volume: Field, common: Pick<Mount, 'target' | 'readOnly'>): Mount | undefined {
  const [hostVolume, csi] = [volume.at('x-berth.host_volume'), volume.at('x-berth.csi')];
  if (hostVolume && csi) csi.node.failAtKey('"host_volume" and "csi" exclude each other');
  // Counts `external` as applied, since Berth never creates either kind of volume.
  if (hostVolume || csi) volume.get('external');
  if (!csi) return hostVolume && { type: 'host-volume', source: hostVolume.text, ...common };
  const mountFlags = csi.get('mount_flags')?.texts;
  return {
    type: 'csi',
    plugin: csi.get('plugin')?.text ?? csi.node.failAtKey('"plugin" is missing'),
    volumeId: (csi.get('volume_id') ?? volume.get('name'))?.text ?? '',
    accessMode: CSI_ACCESS_MODES.find((mode) => mode === csi.get('access_mode')?.text) ?? 'single-node-writer',
    fsType: csi.get('fs_type')?.text,
    mountFlags: mountFlags?.length ? mountFlags : undefined,
    context: csi.get('context')?.dictionary,
    ...common,
  };
}

function looseVolumes(field: Field, { project, container }: Draft): string[] | undefined {
  const sources = field.items.flatMap((item) => {
    const key = item.get('type')?.text === 'volume' ? item.get('source')?.text : undefined;
    const volume = key === undefined ? undefined : project.get('volumes')?.get(key);
    if (volume?.at('x-berth.sticky')?.node.data !== false) return [];
    const mount = container.mounts?.find(({ target }) => target === item.get('target')?.text);
    return (mount?.type === 'volume' || mount?.type === 'host-volume') && mount.source ? [mount.source] : [];
  });
  return canonical(sources, String);
}

/**
 * Each mount's own `sticky`, by target. A volume's `sticky: true` is listed too, where it overrules the service's
 * `false`.
 */
function stickyMounts(field: Field, { project, service }: Draft): Record<string, boolean> | undefined {
  const isServiceUnpinned = service.node.get('x-berth')?.get('sticky')?.data === false;
  const entries = field.items.flatMap((item): [string, boolean][] => {
    const key = item.get('type')?.text === 'volume' ? item.get('source')?.text : undefined;
    const ofVolume = key !== undefined && project.get('volumes')?.get(key)?.at('x-berth.sticky')?.node.data === true;
    const sticky = item.at('x-berth.sticky')?.node.data ?? ((ofVolume && isServiceUnpinned) || undefined);
    return typeof sticky === 'boolean' ? [[item.get('target')?.text ?? '', sticky]] : [];
  });
  return entries.length > 0 ? Object.fromEntries(entries) : undefined;
}

// `sticky` goes into the placement, not the container's spec, so that changing it recreates no container.

export const sticky: Row = (field, { spec }) => {
  if (field.node.data === false) spec.task.placement.sticky = false;
};

export const volumes: Row = async (field, draft) => {
  await mountVolumes(field, draft);
  const { placement } = draft.spec.task;
  const shared = field.items.filter((item) => item.at('x-berth.multi_writer')?.on);
  placement.looseVolumes = looseVolumes(field, draft);
  placement.stickyMounts = stickyMounts(field, draft);
  placement.multiWriter = canonical(
    shared.map((item) => item.get('target')?.text ?? ''),
    String,
  );
};
