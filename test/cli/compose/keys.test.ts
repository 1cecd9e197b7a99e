// Fails for each step of "Add a Compose key" in CONTRIBUTING.md that was left out, but for the version gate, which
// test/shared/protocol/gates.test.ts checks.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { parse } from 'yaml';
import { z } from 'zod';
import { createRequest } from '../../../agent/docker/create-request.ts';
import { Field } from '../../../cli/compose/translate/field.ts';
import { ROWS } from '../../../cli/compose/translate/table.ts';
import { ROOT } from '../../../scripts/checkout.ts';
import { SETTING_ROWS } from '../../../shared/model/settings.ts';
import { OWNER, task } from '../../agent/support/builders.ts';
import { load, translate, web } from './project.ts';

const read = (path) => readFileSync(join(ROOT, path), 'utf8');

/** Values for the keys that refuse the one that `sampleOf` makes up. */
const SAMPLES = {
  dns: ['10.0.0.1'],
  extra_hosts: ['db=10.0.0.1'],
  expose: ['80'],
  mac_address: '02:42:ac:11:00:02',
  security_opt: ['no-new-privileges'],
  pid: 'host',
  ipc: 'host',
  uts: 'host',
  cgroup: 'host',
  volumes_from: ['container:other'],
  ulimits: { nofile: 7 },
  blkio_config: { weight: 70 },
  post_start: [{ command: ['true'] }],
  pre_stop: [{ command: ['true'] }],
};

/** The agent applies these after it has created the container. */
const NOT_IN_THE_REQUEST = ['container_name', 'post_start', 'pre_stop'];

/** The keys that the comparison with Docker Compose leaves out, since they need a newer engine or a special host. */
const NOT_COMPARED = ['annotations', 'pre_stop', 'storage_opt', 'cpu_rt_period', 'cpu_rt_runtime'];

/** Keys whose hand-written row only ignores them, or warns of them. */
const ONLY_ACCEPTED = ['isolation', 'attach'];

function sampleOf(type) {
  if (type.type === 'array') return type.element.type === 'number' ? [7, 7] : [sampleOf(type.element)];
  return { string: 'sample', enum: type.options?.at(-1), boolean: true, number: 7, record: { a: 'b' } }[type.type];
}

test.each(SETTING_ROWS)("$key reaches Docker's create request", async ({ key, field, type, engine }) => {
  const sample = SAMPLES[key] ?? sampleOf(type);
  expect(sample, 'add a value to SAMPLES').toBeDefined();
  const { container, warnings } = await translate(web(`${key}: ${JSON.stringify(sample)}`));
  expect(warnings).toEqual([]);
  expect(container.settings).toHaveProperty(field);
  const requestOf = (settings) => createRequest(task('a', { ...container, settings }), OWNER, '1.43');
  const request = requestOf(container.settings);
  if (engine !== 'converted') expect(request).toHaveProperty(engine.replace(/^Config\./, ''), sample);
  else if (!NOT_IN_THE_REQUEST.includes(key))
    expect(request, 'convert it in agent/docker/settings.ts').not.toEqual(requestOf({}));
});

test('the manual lists every applied key as applied', () => {
  const [applied, rest] = read('docs/reference/compose.md').split('## What is not applied');
  const settings = SETTING_ROWS.map(({ key }) => key);
  const keys = [...new Set([...Object.keys(ROWS).filter((key) => !ONLY_ACCEPTED.includes(key)), ...settings])];
  const missing = keys.filter((key) => !applied.includes(`\`${key}\``));
  expect(missing, 'list these under "Applied keys" in docs/reference/compose.md').toEqual([]);
  const notApplied = rest.match(/^- \*\*(Warned of|Ignored):.*/gm).join();
  const denied = keys.filter((key) => notApplied.includes(`\`${key}\``));
  expect(denied, 'remove these from "What is not applied" in docs/reference/compose.md').toEqual([]);
});

test('the file that is compared with Docker Compose has every setting', () => {
  const { services } = parse(read('test/e2e/compose/compose.yaml'), { merge: true });
  const used = new Set(Object.values(services).flatMap(Object.keys));
  const unused = SETTING_ROWS.map(({ key }) => key).filter((key) => !used.has(key));
  expect(unused.sort(), 'use the key in test/e2e/compose/compose.yaml, or add it to NOT_COMPARED').toEqual(
    NOT_COMPARED.toSorted(),
  );
});

/** Loads the translator's table afresh, as if `Settings` had one more row. */
async function rowsWith(key, type) {
  vi.resetModules();
  onTestFinished(() => vi.resetModules());
  (await import('../../../shared/model/settings.ts')).SETTING_ROWS.push({ key, field: 'added', type });
  return (await import('../../../cli/compose/translate/table.ts')).ROWS;
}

test.each([
  [z.array(z.int()), '[24, 24, 0]', [24, 24, 0]],
  [z.array(z.string()), '[-v, -v]', ['-v', '-v']],
  [z.enum(['a', 'b']), 'b', 'b'],
  [z.object({ maxSize: z.int(), hard: z.boolean().optional() }), '{max_size: 0, hard: false}', { maxSize: 0 }],
  [z.int(), '0', undefined],
])('a new setting is read by its type (%#)', async (type, text, value) => {
  const { tree } = await load(web(`x-added: ${text}`));
  const draft = { container: {} };
  await (await rowsWith('x-added', type))['x-added'](new Field(tree).at('services.web.x-added'), draft);
  expect(draft.container.settings?.added).toEqual(value);
});

test.each([
  ['attach', z.boolean(), 'remove its hand-written row'],
  ['command', z.string(), 'remove its hand-written row'],
  ['x-added', z.date(), 'OWN_READERS'],
])('a new setting %s that would not work is refused', async (key, type, hint) => {
  await expect(rowsWith(key, type)).rejects.toThrow(hint);
});
