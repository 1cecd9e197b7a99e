import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { chart } from './chart.ts';
import { report, splice } from './report.ts';
import { load, type Results, textOf } from './results.ts';

export async function publishSection(page: string, section: string, text: string): Promise<void> {
  await writeFile(page, splice(await readFile(page, 'utf8'), section, text));
}

/** Refuses results that lack a figure that is published now. */
export async function publishResults(docs: string, results: Results): Promise<void> {
  const file = join(docs, 'performance.json');
  const lost = Object.entries((await load(file)).samples).flatMap(([row, all]) =>
    Object.keys(all).flatMap((series) => (results.samples[row]?.[series] ? [] : [`${row} of ${series}`])),
  );
  if (lost.length > 0)
    throw new Error(
      `nothing was published, since the page would lose ${lost.length} of its figures, such as ${lost[0]}. ` +
        `Measure all rows, or on the same machine put --from ${file} first`,
    );
  await publishSection(
    join(docs, 'performance.md'),
    'peers',
    `![The figures below, as bars](performance.svg)\n\n${report(results)}`,
  );
  await writeFile(join(docs, 'performance.svg'), chart(results));
  await writeFile(file, textOf(results));
}
