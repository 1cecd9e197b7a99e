// A task's CPU and memory in a table: the latest figure, and a small chart of the earlier ones.
import type { VNode } from 'preact';
import type { TaskStats } from '../../../../shared/protocol/usage.ts';

const [WIDTH, HEIGHT] = [48, 18];
const [MIB, GIB] = [1024 ** 2, 1024 ** 3];

const cpuText = (cpus: number): string => `${cpus.toFixed(2)} CPUs`;
const memoryText = (bytes: number): string =>
  bytes >= GIB ? `${(bytes / GIB).toFixed(1)} GiB` : `${(bytes / MIB).toFixed(bytes < 10 * MIB ? 1 : 0)} MiB`;

interface TrendProps {
  history: TaskStats[];
  field: 'cpus' | 'memoryBytes';
  /** The least amount at the chart's top, so that noise doesn't fill its height. */
  least: number;
  text(amount: number): string;
}

function TrendCell({ history, field, least, text }: TrendProps): VNode {
  const { [field]: latest, reason } = history.at(-1) ?? {};
  if (typeof latest !== 'number') {
    return (
      <td class="muted none" title={reason ? `Not measured: ${reason}` : undefined}>
        {reason && '–'}
      </td>
    );
  }
  const known = history.flatMap((reading) => reading[field] ?? []);
  const amounts = known.length > 1 ? known : [latest, latest];
  const most = Math.max(...amounts);
  const heightOf = (amount: number): number => (amount / Math.max(least, most)) * (HEIGHT - 4) + 1;
  const points = amounts.map((amount, at) => `${(at * WIDTH) / (amounts.length - 1)},${HEIGHT - heightOf(amount)}`);
  return (
    <td class="usage">
      <span class="trend" title={`at most ${text(most)} in this chart`}>
        <svg width={WIDTH} height={HEIGHT} aria-hidden="true">
          <polygon points={`0,${HEIGHT} ${points.join(' ')} ${WIDTH},${HEIGHT}`} />
          <polyline points={points.join(' ')} />
        </svg>
        {text(latest)}
      </span>
    </td>
  );
}

export function UsageCells({ history = [] }: { history: TaskStats[] | undefined }): VNode {
  return (
    <>
      <TrendCell history={history} field="cpus" least={0.1} text={cpuText} />
      <TrendCell history={history} field="memoryBytes" least={MIB} text={memoryText} />
    </>
  );
}
