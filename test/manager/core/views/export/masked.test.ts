// Who sees which values of a deployed stack.
import { expect, test, vi } from 'vitest';
import { SETTING_ROWS } from '../../../../../shared/model/settings.ts';
import { berth } from '../../../../cli/support.ts';
import { clientOf } from '../../../running.ts';
import { cluster, deploy, ok, project } from './support.ts';

const COMPOSE = `name: demo
services:
  web:
    image: app
    entrypoint: [canary-entrypoint]
    command: [serve, canary-command]
    env_file: web.env
    environment: { PASSWORD: canary-environment }
    labels: { auth: canary-label }
    annotations: { auth: canary-annotation }
    storage_opt: { key: canary-storage }
    healthcheck: { test: "login canary-shell-check" }
    logging: { driver: splunk, options: { splunk-token: canary-logging } }
    post_start: [{ command: [canary-hook], environment: { WORD: canary-hook-environment } }]
    pre_stop: [{ command: [canary-last-hook] }]
    networks: [lan]
    volumes:
      - share:/share
      - plugged:/plugged
      - { type: volume, target: /anonymous, volume: { labels: { a: canary-anonymous-label } } }
      - ./bound:/bound:ro
    secrets: [from_file, from_variable, shared]
    configs: [inline]
    deploy: { labels: { team: shop } }
    x-berth: { snapshot: { before: dump canary-before-line } }
  db:
    image: app
    healthcheck: { test: [CMD, login, canary-check] }
    gpus: [{ options: { key: canary-device } }]
    x-berth: { snapshot: { before: [dump, canary-before] } }
networks:
  lan:
    driver: custom
    driver_opts: { key: canary-network-option }
    labels: { a: canary-network-label }
    ipam: { driver: custom, options: { key: canary-ipam } }
volumes:
  share: { driver_opts: { type: cifs, device: //nas.test/a, o: password=canary-volume-option }, labels: { a: canary-volume-label } }
  plugged: { x-berth: { csi: { plugin: a.test, mount_flags: [password=canary-csi-flag], context: { key: canary-csi } } } }
secrets:
  from_file: { file: secret }
  from_variable: { environment: WORD }
  shared: { external: true }
configs:
  inline: { content: sealed-inline }
`;

const canariesIn = (text) => [...new Set(text.match(/canary[\w-]+/g))].sort();

async function deployed() {
  const manager = await cluster();
  vi.stubEnv('WORD', 'sealed-variable');
  const files = {
    'compose.yaml': COMPOSE,
    'web.env': 'A=canary-env-file',
    secret: 'sealed-file',
    bound: 'sealed-bind',
  };
  await ok('secret', 'create', 'shared', project('sealed-external'));
  await deploy(project(files));
  return manager;
}

/** All that the two commands print of the stack. */
async function printed() {
  const commands = [
    ['export', 'demo'],
    ['export', 'demo', '--revision', '1'],
    ['inspect', 'demo'],
    ['inspect', 'demo_web'],
  ];
  const outputs = [];
  for (const args of commands) outputs.push(await ok(...args), await ok(...args, '--json'));
  return outputs.join('\n');
}

test("an admin gets every value and no secret's content, and leaves a trace", async () => {
  await deployed();
  const text = await printed();
  expect(canariesIn(text)).toEqual(canariesIn(`${COMPOSE} canary-env-file`));
  expect(text).not.toMatch(new RegExp(`sealed|${btoa('sealed')}`));
  const events = await ok('events', '--audit', '--json');
  expect([events.includes('stack.exported'), canariesIn(events)]).toEqual([true, []]);
});

test('a read token and the masked route show names, and no values', async () => {
  const { admin, token } = await deployed();
  const read = await token('read');
  vi.stubEnv('BERTH_TOKEN', read);
  const answers = [admin, clientOf(read)].map((client) => client.call('GET', '/v1/export/masked?of=demo'));
  for (const text of [await printed(), JSON.stringify(await Promise.all(answers))]) {
    expect(text).not.toMatch(new RegExp(`canary|sealed|${btoa('sealed')}`));
    expect(text).toMatch(/PASSWORD: .*HIDDEN/);
    expect(text).not.toMatch(/version\W+[\da-f]{32}/);
    expect(text).toContain('team: shop');
  }
  expect((await berth('export', 'demo')).stderr).toContain("can't be deployed as it is");
});

test('a masked file is refused, whatever variables are set', async () => {
  const { admin } = await deployed();
  const before = await ok('export', 'demo');
  const { yaml } = await admin.call('GET', '/v1/export/masked?of=demo');
  vi.stubEnv('HIDDEN', 'set');
  expect(await berth('deploy', '-f', project(yaml), '--detach', '--force')).toMatchObject({
    code: 2,
    stderr: expect.stringMatching(/compose.yaml:\d+:\d+: services.*this value was hidden/),
  });
  expect(await ok('export', 'demo')).toBe(before);
});

test('every setting that is a map is hidden, unless its values are only numbers of the kernel', () => {
  const maps = SETTING_ROWS.filter(({ type, key }) => type.type === 'record' && key !== 'sysctls');
  const unchecked = maps.filter(({ key }) => !new RegExp(`^    ${key}: .*canary`, 'm').test(COMPOSE));
  expect(
    unchecked.map(({ key }) => key),
    'give these a canary above',
  ).toEqual([]);
});
