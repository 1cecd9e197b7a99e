import { type Results, type Series, type Summary, SYSTEMS, type SystemName, summaryOf, TITLES } from './results.ts';
import { ROW_NAMES, ROWS, type RowName, TARGETS, type Target } from './rows.ts';

export interface Figure extends Summary {
  system: SystemName;
  /** Left out for the defaults. */
  variant: string | undefined;
}

/** Three digits. */
export function digits(value: number): string {
  return value >= 100 || value === 0 ? value.toFixed(0) : value.toFixed(value >= 10 ? 1 : 2);
}

export function figuresOf(results: Results, row: RowName): Figure[] {
  const variants = Object.entries(ROWS[row].variants ?? {});
  return SYSTEMS.flatMap((system) =>
    [[undefined, undefined], ...variants].flatMap(([key, variant]) => {
      const series: Series = key ? `${system}:${key}` : system;
      const summary = summaryOf(results, row, series);
      return summary ? [{ ...summary, system, variant }] : [];
    }),
  );
}

/** Undefined if a figure that it needs was not measured. */
export function judge(results: Results, target: Target): { ratio?: string; isMet: boolean } | undefined {
  const { unit } = ROWS[target.row];
  const own = summaryOf(results, target.row, 'berth')?.median;
  if (own === undefined) return undefined;
  if ('limit' in target) return { isMet: own <= target.limit };
  const other = summaryOf(results, target.row, target.against)?.median;
  if (other === undefined) return undefined;
  const ratio = (own / other).toFixed(2);
  const holds = unit === 'Gbit/s' ? own >= other * target.times : own <= other * target.times;
  const isMet = holds && !(target.isStrict && ratio === '1.00');
  return { ratio, isMet };
}

export function markdown([head = [], ...body]: string[][]): string {
  const widths = head.map((_, column) => Math.max(...[head, ...body].map((cells) => cells[column]?.length ?? 0)));
  const line = (cells: string[]): string =>
    `| ${cells.map((cell, column) => cell.padEnd(widths[column] ?? 0)).join(' | ')} |`;
  return [head, widths.map((width) => '-'.repeat(width)), ...body].map(line).join('\n');
}

function cellOf(figure: Figure | undefined): string {
  if (!figure) return '';
  const { median, least, most, runs } = figure;
  return `${digits(median)} ${runs === 1 ? '†' : `(${digits(least)}–${digits(most)})`}`;
}

function verdictsOf(results: Results, row: RowName): string {
  const verdicts = TARGETS.filter((target) => target.row === row).flatMap((target) => {
    const { ratio, isMet } = judge(results, target) ?? {};
    return isMet === undefined ? [] : `${target.words}: ${ratio ? `${ratio}, ` : ''}${isMet ? 'met' : '**missed**'}`;
  });
  return verdicts.join('; ');
}

function linesOf(results: Results, row: RowName): string[][] {
  const { title, unit } = ROWS[row];
  const figures = figuresOf(results, row);
  const variants = [undefined, ...Object.values(ROWS[row].variants ?? {})].filter((variant) =>
    figures.some((figure) => figure.variant === variant),
  );
  return variants.map((variant) => [
    variant ? `… ${variant}` : `${title}, ${unit}`,
    ...SYSTEMS.map((system) => cellOf(figures.find((each) => each.system === system && each.variant === variant))),
    variant ? '' : verdictsOf(results, row),
  ]);
}

/** As Markdown: the figures, and how Berth stands to each target. */
export function report(results: Results): string {
  const figures = ROW_NAMES.flatMap((row) => linesOf(results, row));
  const head = ['median (least–most); † is one run', ...SYSTEMS.map((system) => TITLES[system]), 'Berth’s target'];
  return `${results.machine}. ${Object.values(results.versions).join(', ')}.\n\n${markdown([head, ...figures])}`;
}

/** Puts `text` between a page's `<!-- NAME -->` and `<!-- /NAME -->`. */
export function splice(page: string, name: string, text: string): string {
  const [open, close] = [`<!-- ${name} -->`, `<!-- /${name} -->`];
  const [start, end] = [page.indexOf(open), page.indexOf(close)];
  if (start < 0 || end < start) throw new Error(`the page has no ${open} with ${close} after it`);
  return `${page.slice(0, start)}${open}\n\n${text}\n\n${page.slice(end)}`;
}
