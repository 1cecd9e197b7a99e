import type { Device, Fingerprint } from '../../../shared/model/node.ts';
import type { HostFiles } from '../../util/host-files.ts';
import { knownFacts, type Probe, type Warn } from '../probe.ts';
import { type Card, readBar1Mib, readCards, readSliceMemoryMib, readSlices, type Slice } from './output.ts';
import type { NvidiaSmi, SmiResult } from './smi.ts';

const NEEDED = ['index', 'uuid', 'memory.total', 'driver_version'];
/**
 * Older versions of nvidia-smi refuse some of these. The temperature is requested only because a GPU that needs a reset
 * says so in that field.
 */
const OPTIONAL = [
  'compute_cap',
  'mig.mode.current',
  'gpu_recovery_action',
  'temperature.gpu',
  'power.limit',
  'clocks.max.sm',
  'clocks.max.memory',
  'pcie.link.gen.max',
  'pcie.link.width.max',
  'pci.bus_id',
];
const MAX_CARDS = 256;
const MAX_SLICES_PER_CARD = 64;

function failureOf(result: SmiResult | undefined): Error {
  if (!result) return new Error("there is an NVIDIA driver, but nvidia-smi can't be found");
  const output = `${result.stdout}\n${result.stderr}`.trim().split('\n', 1)[0]?.slice(0, 300);
  return new Error(`nvidia-smi exited with ${result.exitCode}: ${output || 'it printed nothing'}`);
}

function withUnit(amount: number | undefined, unit: string): string | undefined {
  return amount ? `${amount}${unit}` : undefined;
}

function deviceOf(card: Card, own: { id: string; suffix?: string; attributes: NodeJS.Dict<string> }): Device {
  const { name = 'unknown', driverVersion, computeCapability } = card;
  return {
    vendor: 'nvidia',
    type: 'gpu',
    model: name.replace(/^(NVIDIA )?(GeForce )?/, '') + (own.suffix ?? ''),
    id: own.id,
    healthy: !card.needsReset,
    attributes: knownFacts({
      ...own.attributes,
      driver_version: driverVersion,
      compute_capability: computeCapability,
      power: withUnit(card.powerWatts, 'W'),
      cores_clock: withUnit(card.coresClockMhz, 'MHz'),
      memory_clock: withUnit(card.memoryClockMhz, 'MHz'),
      pci_bandwidth: withUnit(card.pciMbPerS, 'MB/s'),
    }),
  };
}

/**
 * Unified memory isn't reported for the GPU: it is already in the host's `memoryBytes`, and would be given out twice.
 */
function wholeCard(card: Card, bar1Mib: number | undefined): Device {
  const unified = card.lacksMemory && !card.memoryMib ? 'true' : undefined;
  const attributes = {
    index: card.index,
    memory: withUnit(card.memoryMib, 'MiB'),
    unified_memory: unified,
    bar1: withUnit(bar1Mib, 'MiB'),
  };
  return deviceOf(card, { id: card.uuid, attributes });
}

function sliceOf(card: Card, { uuid, index, profile }: Slice, memoryMib: number | undefined): Device {
  const attributes = {
    index: `${card.index}:${index}`,
    memory: withUnit(memoryMib, 'MiB'),
    mig_profile: profile,
    parent: card.uuid,
  };
  return deviceOf(card, { id: uuid, suffix: ` MIG ${profile}`, attributes });
}

/**
 * Keeps the last known value of each field that could not be read this time, so that the GPU doesn't seem to lack it.
 */
function filledIn(card: Card, last: Card | undefined): Card {
  const read = Object.entries(card).filter(([, value]) => value !== undefined);
  return { ...card, ...last, ...Object.fromEntries(read) };
}

/** Reports NVIDIA GPUs and their MIG slices. A GPU that disappears stays in the list as unhealthy. */
export class NvidiaProbe implements Probe {
  readonly covers = ['devices.nvidia'];
  private readonly files: HostFiles;
  private readonly program: Pick<NvidiaSmi, 'run'>;
  private readonly seen = new Map<string, { card: Card; devices: Device[] }>();
  /** By PCI address. A card that was asked and has no BAR1 is listed too. */
  private readonly bar1Mib = new Map<string | undefined, number | undefined>();
  private optional = OPTIONAL;

  constructor(files: HostFiles, program: Pick<NvidiaSmi, 'run'>) {
    this.files = files;
    this.program = program;
  }

  async find(warn: Warn): Promise<Fingerprint> {
    const cards = (await this.query())
      .slice(0, MAX_CARDS)
      .map((card) => filledIn(card, this.seen.get(card.uuid)?.card));
    const isSliced = cards.some((card) => card.isMig && !card.needsReset);
    const slices = readSlices(isSliced ? await this.print('-L') : '');
    const xml = isSliced ? await this.print('-q', '-x') : '';
    await this.readBar1(cards);
    for (const card of cards) {
      if (card.needsReset) warn(`GPU ${card.uuid} needs a reset`);
      const devices = card.isMig
        ? this.slicesOf(card, slices.get(card.uuid), xml)
        : [wholeCard(card, this.bar1Mib.get(card.pciAddress))];
      if (this.seen.has(card.uuid) || this.seen.size < MAX_CARDS) this.seen.set(card.uuid, { card, devices });
    }
    const listed = new Set(cards.map(({ uuid }) => uuid));
    const devices = [...this.seen].flatMap(([uuid, last]) => {
      if (listed.has(uuid)) return last.devices;
      warn(`GPU ${uuid} is no longer listed by nvidia-smi`);
      return last.devices.map((device) => ({ ...device, healthy: false }));
    });
    return { devices };
  }

  /** `--query-gpu` has no field for BAR1. Its size is set at boot, so each card is asked until it has answered once. */
  private async readBar1(cards: Card[]): Promise<void> {
    const unasked = cards.flatMap(({ pciAddress }) => (pciAddress && !this.bar1Mib.has(pciAddress) ? pciAddress : []));
    if (unasked.length === 0) return;
    const report = (await this.program.run(['-q', '-d', 'MEMORY']))?.stdout ?? '';
    const sizes = readBar1Mib(report);
    for (const address of unasked) if (report.includes(`GPU ${address}`)) this.bar1Mib.set(address, sizes.get(address));
  }

  private slicesOf(card: Card, slices: Slice[] | undefined, xml: string): Device[] {
    const last = this.seen.get(card.uuid)?.devices ?? [];
    if (card.needsReset) return last.map((device) => ({ ...device, healthy: false }));
    if (!slices || !xml.includes(card.uuid)) throw new Error(`nvidia-smi did not list the slices of ${card.uuid}`);
    const memoryMib = readSliceMemoryMib(xml, card.uuid);
    return slices.slice(0, MAX_SLICES_PER_CARD).map((slice) => {
      const device = sliceOf(card, slice, memoryMib.get(slice.index));
      return {
        ...device,
        attributes: { ...last.find(({ id }) => id === slice.uuid)?.attributes, ...device.attributes },
      };
    });
  }

  private async print(...args: string[]): Promise<string> {
    const result = await this.program.run(args);
    if (!result?.stdout.includes('GPU')) throw failureOf(result);
    return result.stdout;
  }

  /** Rows are used whatever the exit code, because a corrupt infoROM or one lost GPU leaves the others working. */
  private async query(): Promise<Card[]> {
    const fields = [...NEEDED, ...this.optional, 'name'];
    const result = await this.program.run([`--query-gpu=${fields.join(',')}`, '--format=csv,noheader,nounits']);
    if (!result) {
      // nvidia-smi is missing for a moment while its package is upgraded. That must not look like a host without GPUs.
      if (this.seen.size > 0 || (await this.files.has('/proc/driver/nvidia/version'))) throw failureOf(result);
      return [];
    }
    const cards = readCards(result.stdout, fields);
    const output = `${result.stdout}\n${result.stderr}`;
    if (cards.length > 0 || /^No devices were found/m.test(output)) return cards;
    const refused = /Field "([\w.]+)" is not a valid field/.exec(output)?.[1] ?? '';
    if (!this.optional.includes(refused)) {
      this.optional = OPTIONAL;
      throw failureOf(result);
    }
    this.optional = this.optional.filter((field) => field !== refused);
    return this.query();
  }
}
