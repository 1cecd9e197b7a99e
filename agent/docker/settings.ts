// Turns a spec's settings (shared/model/settings.ts) into fields of Docker's create request.
import { SETTING_ROWS, type Settings } from '../../shared/model/settings.ts';

const ALL_PATHS = 'systempaths=unconfined';

/** The settings that Docker takes unchanged in one section of the request, under Docker's names. */
function unchanged(section: 'Config.' | 'HostConfig.', settings: Settings): object {
  const rows = SETTING_ROWS.filter(({ engine }) => engine.startsWith(section));
  return Object.fromEntries(rows.map(({ field, engine }) => [engine.slice(section.length), settings[field]]));
}

/** The settings that go at the top level of the request. */
export function configOf(settings: Settings): object {
  return unchanged('Config.', settings);
}

/** Lists the exposed ports one by one, since older engines can't read a range. */
export function exposedPortsOf({ expose = [] }: Settings): string[] {
  return expose.flatMap((entry) => {
    const [range = '', protocol] = entry.split('/');
    const [first = 0, last = first] = range.split('-').map((port) => Math.min(Number(port), 65_535));
    return Array.from({ length: last - first + 1 }, (_, index) => `${first + index}/${protocol}`);
  });
}

function blkioOf({ blkio = {} }: Settings): object {
  const rates = (all: typeof blkio.readBps): object[] | undefined =>
    all?.map(({ path, rate }) => ({ Path: path, Rate: rate }));
  return {
    BlkioWeight: blkio.weight,
    BlkioWeightDevice: blkio.deviceWeights?.map(({ path, weight }) => ({ Path: path, Weight: weight })),
    BlkioDeviceReadBps: rates(blkio.readBps),
    BlkioDeviceWriteBps: rates(blkio.writeBps),
    BlkioDeviceReadIOps: rates(blkio.readIops),
    BlkioDeviceWriteIOps: rates(blkio.writeIops),
  };
}

/** The settings that go in `HostConfig`. Those of the network namespace are added by create-request.ts. */
export function hostConfigOf(settings: Settings): object {
  return {
    ...unchanged('HostConfig.', settings),
    // Docker's engine doesn't know `systempaths`: its CLI turns the option into these two empty lists.
    SecurityOpt: settings.securityOptions?.filter((option) => option !== ALL_PATHS),
    ...(settings.securityOptions?.includes(ALL_PATHS) && { MaskedPaths: [], ReadonlyPaths: [] }),
    VolumesFrom: settings.volumesFrom?.map(({ container, readOnly }) => (readOnly ? `${container}:ro` : container)),
    Ulimits: settings.ulimits?.map(({ name, soft, hard }) => ({ Name: name, Soft: soft, Hard: hard })),
    ...blkioOf(settings),
  };
}
