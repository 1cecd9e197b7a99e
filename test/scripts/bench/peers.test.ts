import { cpSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { PassThrough } from 'node:stream';
import { describe, expect, onTestFinished, test } from 'vitest';
import { Bench } from '../../../scripts/bench/peers/bench.ts';
import { chart } from '../../../scripts/bench/peers/chart.ts';
import { trendOf } from '../../../scripts/bench/peers/churn.ts';
import { Events, LABEL } from '../../../scripts/bench/peers/events.ts';
import { ownOf, parseUsage, rssWithoutRepeats } from '../../../scripts/bench/peers/processes.ts';
import { publishResults } from '../../../scripts/bench/peers/publish.ts';
import { judge, report, splice } from '../../../scripts/bench/peers/report.ts';
import { load, merge } from '../../../scripts/bench/peers/results.ts';
import { readSettings, TRIALS } from '../../../scripts/bench/peers/settings.ts';
import { median } from '../../../scripts/bench/statistics.ts';

const resultsOf = (samples, machine = 'a box') => ({ machine, versions: { berth: 'Berth 1' }, samples });
const RESULTS = resultsOf({
  kill: { berth: [0.6, 0.4, 0.5], swarm: [5], 'swarm:tuned': [0.4, 0.4] },
  written: { berth: [0] },
  throughput: { berth: [9], swarm: [10] },
});
const cells = (text) => text.split('\n').map((line) => line.replace(/ *\| */g, '|'));

describe('figures', () => {
  test('the median is by value, and of an even number it is between the middle two', () => {
    expect([median([10, 9, 100]), median([4, 1, 2, 100]), median([7])]).toEqual([10, 3, 7]);
  });

  test('a series that was measured again replaces the old one, and the others stay', () => {
    const { kill, written } = merge(RESULTS, resultsOf({ kill: { berth: [1] } })).samples;
    expect([kill.berth, kill.swarm, written.berth]).toEqual([[1], [5], [0]]);
    expect(() => merge(RESULTS, resultsOf({}, 'another'))).toThrow('two machines');
  });

  test.each([
    [{ row: 'kill', against: 'swarm', times: 0.1 }, true],
    [{ row: 'kill', against: 'swarm:tuned', times: 1 }, false],
    [{ row: 'throughput', against: 'swarm', times: 1 }, false],
    [{ row: 'written', limit: 0 }, true],
    [{ row: 'kill', limit: 0.49 }, false],
    [{ row: 'kill', against: 'nomad', times: 1 }, undefined],
    [{ row: 'roll', limit: 1 }, undefined],
  ])('the target %j is met: %s', (target, isMet) => {
    expect(judge(RESULTS, target)?.isMet).toBe(isMet);
  });

  test('a tie is not behind, and not ahead either', () => {
    const results = resultsOf({ list: { berth: [99.9], nomad: [100] } });
    const target = { row: 'list', against: 'nomad', times: 1 };
    expect([judge(results, target).isMet, judge(results, { ...target, isStrict: true }).isMet]).toEqual([true, false]);
  });

  test('the tables give the spread, mark single runs, and show where Berth loses', () => {
    const lines = cells(report(RESULTS));
    const first = lines.indexOf(
      '|container killed → running again, s||0.50 (0.40–0.60)|5.00 †||≤ 0.1× Swarm: 0.10, met|',
    );
    expect(lines[first + 1]).toBe('|… no delay|||0.40 (0.40–0.40)|||');
    expect(lines.at(-1)).toMatch(/^\|throughput.*\|≥ Swarm: 0.90, \*\*missed\*\*\|$/);
  });

  test('the page has a place for each table, and publishing twice is as once', () => {
    for (const [name, file] of Object.entries({ peers: 'performance.md', churn: 'reference/measurements.md' })) {
      const page = readFileSync(join('docs', file), 'utf8');
      expect(splice(splice(page, name, 'old'), name, '$& new')).toBe(splice(page, name, '$& new'));
    }
    expect(() => splice('', 'other', '')).toThrow('no <!-- other -->');
  });

  test('memory that fills early and then swings is flat, and a slow leak is not', () => {
    const samples = (at) => Array.from({ length: 90 }, (_, index) => at(index));
    expect(trendOf(samples((index) => Math.min(60 + index, 80) + (index % 5))).isFlat).toBe(true);
    expect(trendOf(samples((index) => 80 + index / 10)).isFlat).toBe(false);
  });
});

describe('publishing', () => {
  const FILES = ['performance.md', 'performance.svg', 'performance.json'];
  const textsIn = (folder) => FILES.map((file) => readFileSync(join(folder, file), 'utf8'));
  function copyOfDocs() {
    const folder = mkdtempSync(join(tmpdir(), 'berth-docs-'));
    onTestFinished(() => rmSync(folder, { recursive: true }));
    for (const file of FILES) cpSync(join('docs', file), join(folder, file));
    return folder;
  }

  test('the page and its chart are those of the results beside them', async () => {
    const docs = copyOfDocs();
    await publishResults(docs, await load('docs/performance.json'));
    expect(textsIn(docs)).toEqual(textsIn('docs'));
  });

  test('results that lack a published figure change nothing', async () => {
    const docs = copyOfDocs();
    await expect(publishResults(docs, RESULTS)).rejects.toThrow(/would lose \d+ of its figures/);
    expect(textsIn(docs)).toEqual(textsIn('docs'));
  });

  test('a file that holds no results is refused in one line', async () => {
    const file = join(copyOfDocs(), 'empty.json');
    writeFileSync(file, '{}');
    await expect(load(file)).rejects.toThrow(/^can't read results from .*empty.json: machine: [^\n]+$/);
  });
});

test('the chart has a bar for each series, in proportion from zero', () => {
  const svg = chart(RESULTS);
  const bars = [...svg.matchAll(/end">(.*)<\/text>\s*<rect width="([\d.]+)"/g)].map(([, name, width]) => [
    name,
    +width,
  ]);
  expect(bars).toEqual([
    ['Berth', 18.5],
    ['Swarm', 185],
    ['Swarm, no delay', 14.8],
    ['Berth', 166.5],
    ['Swarm', 185],
  ]);
  expect(chart(resultsOf({ list: { berth: [0] } }))).not.toMatch(/NaN|Infinity/);
});

test("a time runs to the last of a release's starts, in whatever order and pieces the engines tell of them", async () => {
  const line = (Action, release, atMs) =>
    `${JSON.stringify({ Action, Actor: { Attributes: { [LABEL]: release } }, timeNano: atMs * 1e6 })}\n`;
  const [events, n1, n2] = [new Events(), new PassThrough(), new PassThrough()];
  const reading = Promise.all([events.read(n1), events.read(n2)]);
  const seconds = events.secondsToStarts('web.2', 2, 1000);
  const text = line('start', 'web.2', 900) + line('start', 'web.1', 1100) + line('start', 'web.2', 3500);
  for (const piece of [text.slice(0, 30), text.slice(30)]) n1.write(piece);
  n2.end(line('create', 'web.2', 1200) + line('start', 'web.2', 1300));
  expect(await seconds).toBe(2.5);
  n1.destroy(new Error('the lab has gone'));
  await reading;
});

test("a process's usage is read from the kernel's files, whatever it is called", () => {
  const read = (file) => readFileSync(`/proc/self/${file}`, 'utf8');
  const stat = '7 (a) b) S 3 7 7 0 -1 4 5 6 7 8 10 20 30 40 20 0 1 0 99';
  const counters =
    'write_bytes: 4096\ncancelled_write_bytes: 1\nRss:  2048 kB\nAnonymous:  1024 kB\nAnonHugePages: 1 kB\n';
  const usage = { pid: 7, name: 'a) b', parent: 3, cpuMs: 1000, writtenBytes: 4096, rssMiB: 2, fileMiB: 1 };
  expect(parseUsage(stat, counters)).toEqual(usage);
  expect(parseUsage(read('stat'), read('smaps_rollup'))).toMatchObject({ pid: process.pid, parent: process.ppid });
  const names = ['dockerd', 'containerd-shim', 'node', 'nomad', 'nft'].map((name) => ({ name }));
  expect(ownOf(names).map(({ name }) => name)).toEqual(['node', 'nomad', 'nft']);
});

test('pages that the processes of one program share are counted once', () => {
  const usage = (program, rssMiB, fileMiB) => ({ program, rssMiB, fileMiB });
  expect(rssWithoutRepeats([usage('node', 60, 40), usage('node', 45, 35), usage('wg', 5, 3)])).toBe(75);
});

test('systems take turns, and one that fails is left out while the others go on', async () => {
  const sites = [{ name: 'berth' }, { name: 'swarm' }, { name: 'nomad' }];
  const bench = new Bench(sites, resultsOf({}), undefined, new AbortController().signal);
  const order = [];
  await bench.inTurn(
    bench.sites(),
    ({ name }) => (name === 'nomad' ? 1 : 3),
    async ({ name }, run) => {
      order.push(name[0]);
      if (name === 'swarm' && run === 1) throw new Error('no leader');
    },
  );
  expect([order.join(''), bench.failures]).toEqual(['bsnbsb', ['Swarm: no leader']]);
});

test("what fails after an interruption is not a system's failure", async () => {
  const bench = new Bench([{ name: 'swarm' }], resultsOf({}), undefined, AbortSignal.abort(new Error('interrupted')));
  await expect(bench.together(bench.sites(), () => Promise.reject(new Error('refused')))).rejects.toThrow(
    'interrupted',
  );
  expect(bench.failures).toEqual([]);
});

test('saved results are only redrawn unless something is named to measure', () => {
  const trials = (line) => readSettings(line.split(' '), '/').trials;
  expect(trials('--from a.json')).toEqual([]);
  expect(trials('--from a.json --systems berth')).toEqual(TRIALS);
  expect(trials('--rows cut,kill')).toEqual(['kill', 'cut']);
  expect(() => trials('--rows speed')).toThrow('not "speed"');
  expect(trials('--systems docker')).not.toContain('roll');
  expect(() => trials('--systems docker --rows list,roll')).toThrow('roll has no figure for docker');
  expect(() => trials('--from a.json --runs 3')).toThrow('needs --rows or --systems');
  expect(() => trials('--runs 0')).toThrow('from 1 to 50');
  expect(() => trials('--churn 30 --runs 2')).toThrow('no flag but --publish');
});
