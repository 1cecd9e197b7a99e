// Parses the output of nvidia-smi.
const UUID = /^(GPU-)?[0-9a-f][\w-]{3,63}$/i;
const MAX_LINE_LENGTH = 1000;
/** What one PCIe lane carries in each direction, in MB/s, from generation 1 on. */
const LANE_MB_PER_S = [250, 500, 985, 1969, 3938, 7563];

/** One row of `--query-gpu`. A value that the GPU did not give is undefined. */
export interface Card {
  uuid: string;
  index: string;
  name: string | undefined;
  memoryMib: number | undefined;
  driverVersion: string | undefined;
  computeCapability: string | undefined;
  /** The limit, and the highest clocks and bandwidth. The current values change all the time. */
  powerWatts: number | undefined;
  coresClockMhz: number | undefined;
  memoryClockMhz: number | undefined;
  pciMbPerS: number | undefined;
  pciAddress: string | undefined;
  /** The GPU has no memory of its own, as opposed to having failed to report its memory. */
  lacksMemory: boolean;
  isMig: boolean | undefined;
  needsReset: boolean;
}

export interface Slice {
  uuid: string;
  index: string;
  profile: string;
}

function linesOf(text: string): string[] {
  return text.split(/\r?\n/).filter((line) => line.length <= MAX_LINE_LENGTH);
}

/** The last of `fields` must be `name`, whose value may contain commas. Error lines between the rows are skipped. */
export function readCards(csv: string, fields: string[]): Card[] {
  return linesOf(csv).flatMap((line) => {
    const cells = line.split(',');
    if (cells.length < fields.length) return [];
    cells.push(cells.splice(fields.length - 1).join(','));
    const cell = (field: string): string => cells[fields.indexOf(field)]?.trim() ?? '';
    const value = (field: string, shape: RegExp): string | undefined => shape.exec(cell(field))?.[0];
    const [index, uuid] = [value('index', /^\d{1,4}$/), value('uuid', UUID)];
    if (!index || !uuid) return [];
    const migMode = value('mig.mode.current', /^(Enabled|Disabled)$/);
    const amount = (field: string): number => Math.round(Number(value(field, /^\d{1,9}(\.\d+)?(?=( \w+)?$)/))) || 0;
    const card: Card = {
      uuid,
      index,
      name: value('name', /^(?!\[|N\/A$).+/),
      memoryMib: Number(value('memory.total', /^\d{1,9}(?=( MiB)?$)/)) || undefined,
      driverVersion: value('driver_version', /^\d+(\.\d+)+$/),
      computeCapability: value('compute_cap', /^\d+\.\d+$/),
      powerWatts: amount('power.limit') || undefined,
      coresClockMhz: amount('clocks.max.sm') || undefined,
      memoryClockMhz: amount('clocks.max.memory') || undefined,
      pciMbPerS: (LANE_MB_PER_S[amount('pcie.link.gen.max') - 1] ?? 0) * amount('pcie.link.width.max') || undefined,
      pciAddress: value('pci.bus_id', /^[0-9a-f]+:[0-9a-f:.]+$/i),
      lacksMemory: /^\[?(N\/A|Not Supported)\]?$/.test(cell('memory.total')),
      isMig: migMode === undefined ? undefined : migMode === 'Enabled',
      needsReset: /requires reset|GPU is lost/i.test(line) || /reset|reboot|drain/i.test(cell('gpu_recovery_action')),
    };
    return [card];
  });
}

/** Parses the output of `-q -d MEMORY` into the size of each GPU's BAR1, by its PCI address. */
export function readBar1Mib(report: string): Map<string, number> {
  const sizes = report.split(/^GPU /m).flatMap((part): [string, number][] => {
    const totalMib = Number(/BAR1 Memory Usage\s+Total\s*: (\d{1,9}) MiB/.exec(part)?.[1]);
    return totalMib > 0 ? [[part.split(/\s/, 1).join(), totalMib]] : [];
  });
  return new Map(sizes);
}

/** Parses the output of `-L` into each GPU's MIG slices, by the GPU's UUID. */
export function readSlices(listing: string): Map<string, Slice[]> {
  const cards = new Map<string, Slice[]>();
  let slices: Slice[] = [];
  for (const line of linesOf(listing)) {
    const [, profile, index, uuid] = /^\s+MIG (\S+)\s+Device\s+(\d+): \(UUID: (MIG-[\w/-]+)\)/.exec(line) ?? [];
    if (profile && index && uuid) slices.push({ profile, index, uuid });
    const card = /^GPU \d+: .*\(UUID: ([\w-]+)\)/.exec(line)?.[1];
    if (card) {
      slices = [];
      cards.set(card, slices);
    }
  }
  return cards;
}

/**
 * Parses the output of `-q -x` into the memory of each of a GPU's slices, by slice index. The compute instances of one
 * GPU instance each report all the memory that they share, so that amount is divided between them.
 */
export function readSliceMemoryMib(xml: string, cardUuid: string): Map<string, number> {
  const card = xml.split('<gpu ').find((part) => part.includes(`<uuid>${cardUuid}</uuid>`)) ?? '';
  const slices = card
    .split('<mig_device>')
    .slice(1)
    .map((rest) => rest.split('</mig_device>', 1)[0] ?? '')
    .map((slice) => ({
      index: /<index>(\d+)</.exec(slice)?.[1] ?? '',
      instance: /<gpu_instance_id>(\d+)</.exec(slice)?.[1],
      totalMib: Number(/<fb_memory_usage>\s*<total>(\d{1,9}) MiB</.exec(slice)?.[1]),
    }))
    .filter(({ totalMib }) => totalMib > 0);
  const sharers = new Map<string | undefined, number>();
  for (const { instance } of slices) if (instance) sharers.set(instance, (sharers.get(instance) ?? 0) + 1);
  return new Map(
    slices.map(({ index, instance, totalMib }) => [index, Math.floor(totalMib / (sharers.get(instance) ?? 1))]),
  );
}
