// Writes a service's volumes, folders, secrets and configs as Compose keys.
import { posix } from 'node:path';
import type { Mount } from '../../../../shared/model/mount.ts';
import type { Placement } from '../../../../shared/model/placement.ts';
import type { FileMount } from '../../../../shared/model/secrets.ts';
import type { TaskSpec } from '../../../../shared/model/spec.ts';
import type { Part } from './document.ts';
import { type ComposeDocument, listOf, size, unlessEmpty } from './document.ts';

type MountOf<Type extends Mount['type']> = Extract<Mount, { type: Type }>;

function tmpfsOf({ target, readOnly, sizeBytes, mode, options = [] }: MountOf<'tmpfs'>): string {
  const common = [
    readOnly && 'ro',
    sizeBytes && `size=${size(sizeBytes)}`,
    mode !== undefined && `mode=${mode.toString(8)}`,
  ];
  const all = [...common.filter(Boolean), ...options];
  return all.length > 0 ? `${target}:${all.join(',')}` : target;
}

function declareVolume(
  file: ComposeDocument,
  mount: MountOf<'volume' | 'host-volume' | 'csi'>,
  placement: Placement,
): string | undefined {
  if (mount.type === 'csi') {
    const { plugin, volumeId, accessMode, fsType, mountFlags, context } = mount;
    const flags = mountFlags?.map((flag) => file.guarded(flag));
    const csi = {
      plugin,
      volume_id: volumeId,
      access_mode: accessMode,
      fs_type: fsType,
      mount_flags: flags,
      context: file.guarded(context),
    };
    return file.declare('volumes', volumeId, () => ({ 'x-berth': { csi } }));
  }
  if (mount.source === undefined) return undefined;
  const sticky = placement.looseVolumes?.includes(mount.source) ? false : undefined;
  if (mount.type === 'host-volume')
    return file.declare('volumes', mount.source, () => ({ 'x-berth': { host_volume: mount.source, sticky } }));
  return file.declareNamed('volumes', mount.source, {
    external: mount.external,
    driver: mount.driver,
    driver_opts: file.guarded(mount.driverOptions),
    labels: file.guarded(mount.labels),
    'x-berth': unlessEmpty({ sticky }),
  });
}

function placementOf(target: string, { stickyMounts, multiWriter }: Placement): Part {
  return { sticky: stickyMounts?.[target], multi_writer: multiWriter?.includes(target) || undefined };
}

/** A mount in the short form, if that can say all of it. */
function volumeOf(file: ComposeDocument, mount: Exclude<Mount, MountOf<'tmpfs'>>, placement: Placement): Part | string {
  const { target, readOnly } = mount;
  const source = mount.type === 'bind' ? mount.source : declareVolume(file, mount, placement);
  const own = unlessEmpty(placementOf(target, placement));
  const long = { source, target, read_only: readOnly };
  const fitsShort = !own && source !== undefined && !`${source}${target}`.includes(':');
  const short = (...options: (string | false | undefined)[]): string =>
    [source, target, [readOnly && 'ro', ...options].filter(Boolean).join(',')].filter(Boolean).join(':');

  if (mount.type === 'bind') {
    const { propagation, recursive, selinux, createHostPath = false } = mount;
    if (fitsShort && createHostPath && !recursive) return short(selinux, propagation);
    const bind = unlessEmpty({ propagation, recursive, selinux });
    return {
      type: 'bind',
      ...long,
      bind: bind || createHostPath ? { ...bind, create_host_path: createHostPath } : undefined,
      'x-berth': own,
    };
  }
  const { noCopy, subpath, labels } = mount.type === 'volume' ? mount : ({} as Partial<MountOf<'volume'>>);
  // The short form takes one letter for a Windows drive, and a leading dot for a path.
  if (fitsShort && /^\w./.test(source) && !subpath) return short(noCopy && 'nocopy');
  const volume = unlessEmpty({ nocopy: noCopy, subpath, labels: source ? undefined : file.guarded(labels) });
  if (!source && !readOnly && !volume && !own && !target.includes(':')) return target;
  return { type: 'volume', ...long, volume, 'x-berth': own };
}

/** A tmpfs in the long form, for the few that the `tmpfs` key can't describe. */
function longTmpfsOf({ target, readOnly, sizeBytes, mode }: MountOf<'tmpfs'>, placement: Placement): Part | undefined {
  const own = unlessEmpty(placementOf(target, placement));
  if (!own && !target.includes(':')) return undefined;
  const tmpfs = unlessEmpty({ size: size(sizeBytes), mode });
  return { type: 'tmpfs', target, read_only: readOnly, tmpfs, 'x-berth': own };
}

/** The content stays in the cluster. The file names it by a version that tells nothing about it. */
function grantOf(file: ComposeDocument, mount: FileMount): Part | string {
  const { kind, name, target, uid, gid, mode, external, template, version } = mount;
  const source = file.declare(kind === 'secret' ? 'secrets' : 'configs', name, (key) => ({
    ...(external
      ? { external, name: key === name ? undefined : name }
      : { 'x-berth': { version: file.guarded(version) } }),
    template_driver: template ? 'golang' : undefined,
  }));
  const options = unlessEmpty({
    target: target === posix.join(kind === 'secret' ? '/run/secrets' : '/', source) ? undefined : target,
    uid: uid?.toString(),
    gid: gid?.toString(),
    mode: mode === undefined ? undefined : mode.toString(8).padStart(4, '0'),
  });
  return options ? { source, ...options } : source;
}

export function mountKeys(
  file: ComposeDocument,
  { container: { mounts = [], files = [] }, placement }: TaskSpec,
): Part {
  const ofKind = (wanted: FileMount['kind']): FileMount[] => files.filter(({ kind }) => kind === wanted);
  const copies = ofKind('bind').map(({ name, target, version }) => ({
    type: 'bind',
    source: /^\.\.?(\/|$)/.test(name) ? name : `./${name}`,
    target,
    read_only: true,
    'x-berth': { version: file.guarded(version), ...placementOf(target, placement) },
  }));
  const volumes = mounts.flatMap<Part | string>((mount) =>
    mount.type === 'tmpfs' ? (longTmpfsOf(mount, placement) ?? []) : volumeOf(file, mount, placement),
  );
  return {
    volumes: listOf([...volumes, ...copies]),
    tmpfs: listOf(
      mounts.flatMap((mount) => (mount.type === 'tmpfs' && !longTmpfsOf(mount, placement) ? tmpfsOf(mount) : [])),
    ),
    secrets: listOf(ofKind('secret').map((mount) => grantOf(file, mount))),
    configs: listOf(ofKind('config').map((mount) => grantOf(file, mount))),
  };
}
