// Lists the standbys' staging areas on a host. They outlast the node, since one may hold the last copy of some data.
import { join } from 'node:path';
import { readFileIfThere } from '../../../../shared/util/fs.ts';
import type { DockerClient } from '../../../docker/client.ts';
import type { Owner } from '../../../docker/engine.ts';
import { AreaRecord, KIND_LABEL, OWNER_LABEL, RECORD_FILE } from './areas.ts';

export interface StandbyCopy {
  /** The staging volume. */
  volume: string;
  /** The volumes and paths that it is a copy of. */
  of: string[];
  /** Its folders on other disks than the volume's. */
  folders: string[];
}

export async function standbyCopies(api: DockerClient, { clusterId, nodeName }: Owner): Promise<StandbyCopy[]> {
  const volumes = await api.listVolumes({
    label: [`${OWNER_LABEL}=${clusterId}/${nodeName}`, `${KIND_LABEL}=standby`],
  });
  const copies: StandbyCopy[] = [];
  for (const { Name, Mountpoint } of volumes) {
    // A volume whose record can't be read is still named.
    const { folders = {} } = await readFileIfThere(join(Mountpoint, RECORD_FILE))
      .then((text) => AreaRecord.parse(JSON.parse(text ?? '{}')))
      .catch((): Partial<AreaRecord> => ({}));
    const outside = Object.values(folders).filter((folder) => !folder.startsWith(`${Mountpoint}/`));
    copies.push({ volume: Name, of: Object.keys(folders).sort(), folders: outside });
  }
  return copies;
}

export function describeStandbyCopy({ volume, of, folders }: StandbyCopy): string {
  const places = [`the volume ${volume}`, ...folders].join(' and ');
  return `A standby's copy of ${of.join(', ') || 'some data'} stays in ${places}; delete that if you don't need it.`;
}
