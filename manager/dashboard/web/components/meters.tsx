// The bars that show how much CPU, memory and GPU memory is reserved and used.
import type { VNode } from 'preact';
import type { OverviewNode } from '../../../../shared/api/overview.ts';
import type { NodeUsage } from '../../../../shared/protocol/usage.ts';

const GIB = 1024 ** 3;

export interface Amounts {
  /** The amount that tasks may reserve. */
  total: number;
  /** The host's whole amount, including what is kept back from tasks. */
  size: number;
  reserved: number;
  /** Unset if the node hasn't reported its usage. */
  used?: number | undefined;
}

export interface NodeAmounts {
  cpu: Amounts;
  memory: Amounts;
  gpus: (Amounts & { id: string; model: string })[];
}

/**
 * Usage covers the whole host, so its bar is scaled to `size`. Reservations are scaled to `total`, so that a full node
 * shows a full bar.
 */
export function amountsOf(node: OverviewNode, usage: NodeUsage | undefined): NodeAmounts {
  const { cpus, memoryBytes, reserved, devices } = node;
  return {
    cpu: { total: cpus ?? 0, size: usage?.totalCpus ?? cpus ?? 0, reserved: reserved.cpus, used: usage?.cpus },
    memory: {
      total: memoryBytes ?? 0,
      size: usage?.totalMemoryBytes ?? memoryBytes ?? 0,
      reserved: reserved.memoryBytes,
      used: usage?.memoryBytes,
    },
    gpus: devices.flatMap(({ id, model, memoryBytes: total, reservedBytes }) => {
      const used = usage?.devices.find((device) => device.id === id)?.memoryBytes;
      return total === null ? [] : [{ id, model, total, size: total, reserved: reservedBytes, used }];
    }),
  };
}

export function sumOf(all: Amounts[]): Amounts {
  const sum = (field: keyof Amounts): number => all.reduce((total, each) => total + (each[field] ?? 0), 0);
  const used = all.some((each) => each.used !== undefined) ? sum('used') : undefined;
  return { total: sum('total'), size: sum('size'), reserved: sum('reserved'), used };
}

const FINE = new Intl.NumberFormat('en', {
  maximumFractionDigits: 2,
  maximumSignificantDigits: 2,
  roundingPriority: 'lessPrecision',
});
const WHOLE = new Intl.NumberFormat('en', { maximumFractionDigits: 0 });
const figure = (amount: number): string => (amount < 10 ? FINE : WHOLE).format(amount);

export function Meter({
  label,
  unit,
  total,
  size,
  reserved,
  used,
}: Amounts & { label: string; unit: 'CPUs' | 'GiB' }): VNode {
  const text = (amount: number): string => figure(unit === 'GiB' ? amount / GIB : amount);
  const width = (amount: number, of: number): { width: string } => ({
    width: `${Math.min(100, (100 * amount) / (of || 1))}%`,
  });
  return (
    <div class="meter">
      <span class="name" title={label}>
        {label}
      </span>
      <span class="figures">
        {used !== undefined && (
          <>
            <b>{text(used)}</b> used ·{' '}
          </>
        )}
        <b>{text(reserved)}</b> reserved of {total > 0 ? text(total) : '?'}
        {` ${unit}`}
      </span>
      <div class="track" aria-hidden="true">
        <div class="reserved" style={width(reserved, total)} />
        {used !== undefined && <div class={used > size * 0.9 ? 'used high' : 'used'} style={width(used, size)} />}
      </div>
    </div>
  );
}

export function NodeMeters({ node, usage }: { node: OverviewNode; usage: NodeUsage | undefined }): VNode {
  const { cpu, memory, gpus } = amountsOf(node, usage);
  return (
    <div class="meters">
      <Meter label="CPU" unit="CPUs" {...cpu} />
      <Meter label="Memory" unit="GiB" {...memory} />
      {gpus.map((gpu) => (
        <Meter key={gpu.id} label={gpu.model} unit="GiB" {...gpu} />
      ))}
    </div>
  );
}
