import { CSI_ACCESS_MODES } from '../../../shared/model/csi.ts';
import type { Mount } from '../../../shared/model/mount.ts';
import type { Field } from './field.ts';

/** A volume that a node or a CSI plugin offers, rather than one of the engine's. */
export function offeredVolume(volume: Field, common: Pick<Mount, 'target' | 'readOnly'>): Mount | undefined {
  const [hostVolume, csi] = [volume.at('x-berth.host_volume'), volume.at('x-berth.csi')];
  if (hostVolume && csi) csi.node.failAtKey('"host_volume" and "csi" exclude each other');
  // Berth creates neither, so `external` is honoured.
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
