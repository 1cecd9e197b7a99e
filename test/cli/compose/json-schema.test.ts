import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Ajv } from 'ajv';
import { beforeAll, expect, test } from 'vitest';
import { parse } from 'yaml';
import { ROOT } from '../../../scripts/checkout.ts';
import { ServiceSpec, UpdateConfig } from '../../../shared/model/spec.ts';
import { berth } from '../support.ts';
import { refusal, translate, web } from './project.ts';

// Each case is put to Berth and to the schema that it prints, and the two must agree.

let schema: object;
let validate: (value: unknown) => boolean;

beforeAll(async () => {
  schema = JSON.parse((await berth('schema')).stdout);
  const options = { strict: true, allowUnionTypes: true, allowMatchingProperties: true, code: { optimize: false } };
  validate = new Ajv({ ...options, keywords: ['patternErrorMessage'] }).compile(schema);
}, 60_000);

const faultsOf = (text) => (validate(parse(text, { merge: true, logLevel: 'error' })) ? [] : validate.errors);
const env = { N: '2', WORD: 'binpack', YES: 'true' };

test.each([
  'ports: [80, "8080:80", "127.0.0.1::53/UDP", "[::1]:81-82:81-82", "${N}0:80", {target: 90, published: 90, protocol: TCP}]',
  'volumes: ["/a:/a:ro", {type: tmpfs, target: /b, tmpfs: {size: 1.5GiB, mode: 0o1777}}]',
  'environment: {A: 1, B: true, C: , D: text}\nlabels: [a=1, b]\nextra_hosts: {db: [10.0.0.1]}',
  'command: sleep 1\nentrypoint: [sleep, 1]\ndns: 10.0.0.1\ndns_search: [a, b]\nuser: 1000',
  'healthcheck: {test: exit 0, interval: 1m30s, timeout: 0, retries: "3"}\nrestart: on-failure:3',
  'deploy: {replicas: $N, resources: {limits: {cpus: "0.5", memory: "${N}g", pids: 1_000}}}',
  'tty: yes\ninit: ${YES}\nread_only: "False"\nrestart: no\nhostname:\ndeploy:',
  'restart: false\ndeploy: {mode: "", placement: , x-note: [1]}\nx-anything: {a: b}',
  'ulimits: {nproc: 10, nofile: {soft: "${N}", hard: -1}}\ncpu_rt_period: 1ms\nmemswap_limit: -1',
  'init: !reset null\nports: !reset null\ndns: !reset []\nx-berth: {strategy: !reset null}\nlabels: !override {}',
  'gpus: all\nnetworks: {default: }\nbuild: {context: ., args: [A=1]}',
  'x-berth: {strategy: "${WORD}", priority: -1, sticky: off, devices: [{name: gpu, memory: 6GiB, count: "${N:-1}"}]}',
  'x-berth: {snapshot: off, standby: "${YES}"}',
  'x-berth: {snapshot: {keep: {daily: $N}, before: [a], exclude: b, max_folder_size: 1g}, standby: {every: 5s}}',
  ...ServiceSpec.shape.mode.options.map((mode) => `deploy: {mode: ${mode}}`),
  ...UpdateConfig.shape.failureAction.unwrap().options.map((it) => `deploy: {update_config: {failure_action: ${it}}}`),
])('both take %j', async (lines) => {
  await translate({ 'compose.yaml': web(lines), Dockerfile: '' }, { env });
  expect(faultsOf(web(lines))).toEqual([]);
});

test.each([
  ['enviroment: {}', ''],
  ['x-berth: {stratgey: spread}', '/x-berth'],
  ['x-berth: {x-note: 1}', '/x-berth'],
  ['x-berth: {strategy: sprad}', '/x-berth/strategy'],
  ['x-berth: {devices: [{name: gpu, memory: lots}]}', '/x-berth/devices/0/memory'],
  ['x-berth: {standby: always}', '/x-berth/standby'],
  ['x-berth: {snapshot: {keep: {days: 7}}}', '/x-berth/snapshot/keep'],
  ['deploy: {x-berth: {}}', '/deploy'],
  ['deploy: {replicas: two}', '/deploy/replicas'],
  ['deploy: {replicas: -1}', '/deploy/replicas'],
  ['deploy: {mode: globl}', '/deploy/mode'],
  ['restart: allways', '/restart'],
  ['tty: ture', '/tty'],
  ['stop_grace_period: 30', '/stop_grace_period'],
  ['ports: ["80;80"]', '/ports/0'],
  ['ports: [{published: 80}]', '/ports/0'],
  ['ports: 80', '/ports'],
  ['deploy: global', '/deploy'],
  ['volumes: [{type: bind, source: /a, target: /a, readonly: true}]', '/volumes/0'],
  ['environment: [{A: 1}]', '/environment/0'],
  ['depends_on: {web: {condition: healthy}}', '/depends_on/web/condition'],
])('both refuse %j', async (lines, path) => {
  await refusal(web(lines));
  expect(faultsOf(web(lines))).toContainEqual(expect.objectContaining({ instancePath: `/services/web${path}` }));
});

test('the top level takes anchors and the short forms, and refuses a misspelt key', () => {
  const rest =
    'x-base: &base {tty: true}\nversion: 3.8\nvolumes: {a: , b: {external: true}, c: {x-berth: {sticky: false}}}';
  expect(faultsOf(`${rest}\ninclude: [other.yaml]\n${web('<<: *base')}`)).toEqual([]);
  for (const text of ['service: {}', 'x-berth: {}', 'volumes: {a: {x-berth: {hostvolume: a}}}', 'services: {a b: }'])
    expect(faultsOf(text)).not.toEqual([]);
});

test('the examples are valid', () => {
  const files = readdirSync(join(ROOT, 'examples'), { recursive: true }).filter((name) => /compose\.ya?ml$/.test(name));
  expect(files).not.toEqual([]);
  for (const name of files) expect(faultsOf(readFileSync(join(ROOT, 'examples', name), 'utf8')), name).toEqual([]);
});

test('every key of x-berth has a description', () => {
  const below = ({ properties = {}, items }) => [
    ...Object.values(properties).flatMap((each) => [each, ...below(each)]),
    ...(items ? below(items) : []),
  ];
  const keys = ['services', 'volumes'].flatMap((section) => {
    const extension = Object.values(schema.properties[section].patternProperties)[0].properties['x-berth'];
    return [extension, ...below(extension)];
  });
  expect(keys.length).toBeGreaterThan(30);
  expect(keys.filter(({ description }) => !description)).toEqual([]);
});
