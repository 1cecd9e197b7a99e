import { Writable } from 'node:stream';
import { setImmediate as nextTurn } from 'node:timers/promises';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { Output } from '../../../cli/output/output.ts';
import { LiveProgress } from '../../../cli/output/progress.ts';
import { Capture, captured, progress, service } from '../support.ts';

test('no text gets a control character out, and JSON still reads back the same', () => {
  const hostile = fc.string({ unit: fc.constantFrom(...'a"\\\0\x07\x1b\r\n\t\x7f\x9b\u202e\u2028é') });
  const property = fc.property(hostile, (text) => {
    const [people, programs] = [captured(), captured()];
    people.output.print([text]);
    people.output.warn([text]);
    expect(people.stdout.text + people.stderr.text).toMatch(/^[ -~é\t]*\nwarning: [ -~é]*\n$/);
    programs.output.json = true;
    programs.output.result({ text }, () => []);
    expect(programs.stdout.text).toMatch(/^[ -~é\n]*$/);
    expect(JSON.parse(programs.stdout.text)).toEqual({ text });
  });
  fc.assert(property, { seed: 1 });
});

test.each([
  ['EPIPE', true, ''],
  ['ENOSPC', false, "error: can't write the output (ENOSPC)\n"],
])('after %s on stdout, flush gives %s', async (code, fine, complaint) => {
  const stdout = new Writable({ write: (_chunk, _encoding, done) => done(Object.assign(new Error(code), { code })) });
  const stderr = new Capture();
  const output = new Output({ stdout, stderr });
  output.print(['hello']);
  expect([await output.flush(), stderr.text, output.closed.aborted]).toEqual([fine, complaint, true]);
});

test('a stream waits for a slow reader', async () => {
  let read: () => void;
  const stdout = new Writable({ highWaterMark: 1, write: (_chunk, _encoding, done) => (read = done) });
  const item = new Output({ stdout, stderr: new Capture() }).item(1, () => ['one']).then(() => 'written');
  expect(await Promise.race([item, nextTurn('waiting')])).toBe('waiting');
  read();
  expect(await item).toBe('written');
});

test('live progress fits the screen, puts failures first, and goes back as far as it drew', () => {
  const { output, stdout } = captured({ isTTY: true, rows: 6, columns: 40 });
  const services = Array.from({ length: 9 }, (_, n) => service(`s${n}`, { message: 'long '.repeat(20) }));
  services[8].verdict = 'failed';
  const view = new LiveProgress(output);
  const snapshot = { progress: progress('working', services), outage: null, elapsedMs: 0 };
  view.show(snapshot);
  view.show(snapshot);
  const lines = stdout.text.replace('\x1b[?7l', '').split('\n').slice(0, -1);
  expect(lines).toHaveLength(5);
  expect(lines[0]).toMatch(/^✗ s8/);
  expect(lines[3]).toBe('  and 6 more');
  expect(Math.max(...lines.map((line) => line.length))).toBeLessThan(40);
  stdout.text = '';
  view.finish();
  expect(stdout.text.startsWith('\x1b[5F\x1b[J')).toBe(true);
  expect(stdout.text.match(/ s\d /g)).toHaveLength(9);
});
