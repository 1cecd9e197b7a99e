import { printable } from './text.ts';

export type Cell = string | number | null | undefined;
export type Columns<Row> = Record<string, (row: Row) => Cell>;

const GAP = 2;

/** Pads the cells so that the columns line up. */
export function align(rows: Cell[][]): string[] {
  const texts = rows.map((row) => row.map((cell) => printable(String(cell ?? ''))));
  const widths: number[] = [];
  for (const row of texts) {
    for (const [column, text] of row.entries()) widths[column] = Math.max(widths[column] ?? 0, text.length);
  }
  return texts.map((row) =>
    row
      .map((text, column) => (column === row.length - 1 ? text : text.padEnd((widths[column] ?? 0) + GAP)))
      .join('')
      .trimEnd(),
  );
}

/**
 * A table with headings. An empty cell shows `-`, except in the last column, so that `awk` still counts columns right.
 */
export function table<Row>(rows: Row[], columns: Columns<Row>): string[] {
  const readers = Object.values(columns);
  const cells = rows.map((row) =>
    readers.map((read, column) => String(read(row) ?? '') || (column === readers.length - 1 ? '' : '-')),
  );
  return align([Object.keys(columns), ...cells]);
}
