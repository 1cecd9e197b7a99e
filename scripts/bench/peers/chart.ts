import { digits, type Figure, figuresOf } from './report.ts';
import { type Results, TITLES } from './results.ts';
import { ROW_NAMES, ROWS, type Row } from './rows.ts';

const PANEL_WIDTH = 440;
const LABEL_WIDTH = 190;
const BAR_WIDTH = 185;
const LINE_HEIGHT = 19;
const TITLE_HEIGHT = 26;
const GAP = 16;

// It has its own background, since a page's theme need not be the one that the browser prefers.
const STYLE = `
  svg { --paper: #fff; --ink: #1f2328; --other: #8c959f; --own: #0969da; font: 12px system-ui, sans-serif }
  @media (prefers-color-scheme: dark) { svg { --paper: #0d1117; --ink: #e6edf3; --other: #768390; --own: #4493f8 } }
  text { fill: var(--ink) } path { stroke: var(--ink) } rect { fill: var(--other) }
  .paper { fill: var(--paper) } .berth rect { fill: var(--own) } .variant rect { opacity: .55 }
  .title, .berth text { font-weight: 600 } .title { font-size: 13px }`;

function bar({ system, variant, median, least, most, runs }: Figure, scale: number, top: number): string {
  const length = (value: number): number => Math.round(value * scale * 10) / 10;
  const spread = runs > 1 ? `<path d="M${length(least)} 7H${length(most)}"/>` : '';
  return `<g class="${system}${variant ? ' variant' : ''}" transform="translate(${LABEL_WIDTH} ${top})">
    <text x="-8" y="11" text-anchor="end">${TITLES[system]}${variant ? `, ${variant}` : ''}</text>
    <rect width="${length(median)}" height="14"/>${spread}
    <text x="${length(most) + 5}" y="11">${digits(median)}${runs > 1 ? '' : ' †'}</text>
  </g>`;
}

function panel({ title, unit }: Row, figures: Figure[], left: number, top: number): string {
  const scale = BAR_WIDTH / (Math.max(...figures.map(({ most }) => most)) || 1);
  const bars = figures.map((figure, index) => bar(figure, scale, TITLE_HEIGHT + index * LINE_HEIGHT));
  return `<g transform="translate(${left} ${top})">
  <text class="title" y="14">${title}, ${unit}${unit === 'Gbit/s' ? ' (longer is better)' : ''}</text>
  ${bars.join('\n  ')}
</g>`;
}

/** An SVG with a panel of bars for each charted row, two abreast. Each has its own scale, linear and from zero. */
export function chart(results: Results): string {
  const shown = ROW_NAMES.flatMap((name) => {
    const row = ROWS[name];
    const figures = figuresOf(results, name);
    return row.isCharted && figures.length > 0 ? [{ row, figures }] : [];
  });
  const panels: string[] = [];
  let top = GAP;
  for (let index = 0; index < shown.length; index += 2) {
    const pair = shown.slice(index, index + 2);
    panels.push(...pair.map(({ row, figures }, column) => panel(row, figures, GAP + column * PANEL_WIDTH, top)));
    top += TITLE_HEIGHT + Math.max(...pair.map(({ figures }) => figures.length)) * LINE_HEIGHT + GAP;
  }
  const [width, height] = [2 * PANEL_WIDTH + GAP, top + 2 * GAP];
  return `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${height}" viewBox="0 0 ${width} ${height}" role="img">
<title>Berth beside Swarm, Nomad and Docker alone</title>
<style>${STYLE}
</style>
<rect class="paper" width="${width}" height="${height}" rx="6"/>
${panels.join('\n')}
<text x="${GAP}" y="${top + GAP}">Shorter is better. A bar is the median, its line spans the runs, and † is one run. Pale bars are the variants that they name.</text>
</svg>
`;
}
