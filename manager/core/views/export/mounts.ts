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

/** A mount in the short form, if that can say all of it. */
function volumeOf(file: ComposeDocument, mount: Exclude<Mount, MountOf<'tmpfs'>>, placement: Placement): Part | string {
  const { target, readOnly } = mount;
  const source = mount.type === 'bind' ? mount.source : declareVolume(file, mount, placement);
  const bind =
    mount.type === 'bind'
      ? unlessEmpty({ propagation: mount.propagation, recursive: mount.recursive, selinux: mount.selinux })
      : undefined;
  const createsPath = mount.type === 'bind' && mount.createHostPath === true;
  const labels = mount.type === 'volume' && !source ? file.guarded(mount.labels) : undefined;
  const rest = {
    volume: mount.type === 'volume' ? unlessEmpty({ nocopy: mount.noCopy, subpath: mount.subpath, labels }) : undefined,
    'x-berth': unlessEmpty({
      sticky: placement.stickyMounts?.[target],
      multi_writer: placement.multiWriter?.includes(target) || undefined,
    }),
  };
  const isPlain =
    !bind && !unlessEmpty(rest) && (createsPath || mount.type !== 'bind') && !`${source}${target}`.includes(':');
  // A short form with one letter before its colon is read as a Windows path.
  if (isPlain && (source ? source.length > 1 || createsPath : !readOnly))
    return [source, target, readOnly && 'ro'].filter(Boolean).join(':');
  return {
    type: mount.type === 'bind' ? 'bind' : 'volume',
    source,
    target,
    read_only: readOnly,
    bind: bind || createsPath ? { ...bind, create_host_path: createsPath } : undefined,
    ...rest,
  };
}

/** The content stays in the cluster. The file names it by a version that tells nothing about it. */
function grantOf(file: ComposeDocument, mount: FileMount): Part | string {
  const { kind, name, target, uid, gid, mode, external, template, version } = mount;
  const source = file.declare(kind === 'secret' ? 'secrets' : 'configs', name, (key) => ({
    ...(external ? { external, name: key === name ? undefined : name } : { 'x-berth': { version } }),
    template_driver: template ? 'golang' : undefined,
  }));
  const options = unlessEmpty({
    target: target === posix.join(kind === 'secret' ? '/run/secrets' : '/', source) ? undefined : target,
    uid: uid?.toString(),
    gid: gid?.toString(),
    mode: mode === undefined ? undefined : `0${mode.toString(8)}`,
  });
  return options ? { source, ...options } : source;
}

export function mountKeys(
  file: ComposeDocument,
  { container: { mounts = [], files = [] }, placement }: TaskSpec,
): Part {
  const ofKind = (wanted: FileMount['kind']): FileMount[] => files.filter(({ kind }) => kind === wanted);
  const copies = ofKind('bind').map(({ name, target, version }) => ({
    ...{ type: 'bind', source: `./${name}`, target, read_only: true },
    'x-berth': { version },
  }));
  const volumes = mounts.flatMap((mount) => (mount.type === 'tmpfs' ? [] : [volumeOf(file, mount, placement)]));
  return {
    volumes: listOf([...volumes, ...copies]),
    tmpfs: listOf(mounts.flatMap((mount) => (mount.type === 'tmpfs' ? tmpfsOf(mount) : []))),
    secrets: listOf(ofKind('secret').map((mount) => grantOf(file, mount))),
    configs: listOf(ofKind('config').map((mount) => grantOf(file, mount))),
  };
}
