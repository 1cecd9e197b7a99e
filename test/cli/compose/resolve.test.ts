import { describe, expect, test } from 'vitest';
import { load, refusal, web } from './project.ts';

describe('override files', () => {
  const override = async (base, over) =>
    (await load({ 'compose.yaml': web(base), 'compose.override.yaml': web(over) })).config.services.web;

  test.each([
    ['environment: [A=1, B=1]', 'environment: {B: 2}', { A: '1', B: '2' }],
    ['environment: [A=1, B=1]', 'environment: {B: !reset null}', { A: '1' }],
    ['command: [a, b]', 'command: [c]', ['c']],
    ['command: [a]', 'command: null', null],
    ['dns: [a, b]', 'dns: [b, c]', ['a', 'b', 'c']],
    ['dns: [a]', 'dns: !override [c]', ['c']],
    ['dns: [a]', 'dns: !reset []', undefined],
    ['user: a', 'user: ""', undefined],
    ['ports: [80]', 'ports: [{target: 80}]', [{ mode: 'ingress', protocol: 'tcp', target: 80 }]],
    ['volumes: [/a:/data]', 'volumes: [/b:/data]', [{ type: 'bind', source: '/b', target: '/data', bind: {} }]],
    ['logging: {driver: a, options: {k: v}}', 'logging: {driver: b}', { driver: 'b' }],
    ['networks: {default: {aliases: [a]}}', 'networks: [default]', { default: { aliases: ['a'] } }],
  ])('%s, then %s', async (base, over, merged) => {
    expect((await override(base, over))[base.split(':')[0]]).toEqual(merged);
  });

  test("paths in a later file start at the first file's folder, and errors name the later file", async () => {
    const options = { files: ['compose.yaml', 'sub/more.yaml'] };
    const { config, dir } = await load({ 'compose.yaml': web(''), 'sub/more.yaml': web('volumes: [./a:/a]') }, options);
    expect(config.services.web.volumes[0].source).toBe(`${dir}/a`);
    const broken = { 'compose.yaml': web(''), 'sub/more.yaml': web('restart: often') };
    expect(await refusal(broken, options)).toMatch(/^sub\/more.yaml:4:14: services.web.restart: /);
  });
});

describe('extends and include', () => {
  test("a service extends one in another file, whose paths start at that file's folder", async () => {
    const { config, dir } = await load({
      'compose.yaml': web('extends: {file: lib/base.yaml, service: middle}\nuser: !reset null\ndns: b'),
      'lib/base.yaml': 'services: {root: {user: u, dns: a}, middle: {extends: root, volumes: [./x:/x]}}',
    });
    expect(Object.keys(config.services)).toEqual(['web']);
    expect(config.services.web).toMatchObject({ dns: ['a', 'b'], volumes: [{ source: `${dir}/lib/x` }] });
    expect(config.services.web).not.toHaveProperty('user');
  });

  test('an included file has its own folder and .env, and can be overridden', async () => {
    const { config, dir } = await load({
      'compose.yaml': 'include: [db/compose.yaml]\nservices: {db: {user: outer}}',
      '.env': 'A=outer',
      'db/compose.yaml': 'name: other\nservices: {db: {image: $A-$B, volumes: [./x:/x, v:/v]}}\nvolumes: {v: }',
      'db/.env': 'A=inner\nB=inner',
    });
    expect(config.services.db).toMatchObject({ image: 'outer-inner', user: 'outer' });
    expect(config.services.db.volumes[0].source).toBe(`${dir}/db/x`);
    expect(config.volumes).toEqual({ v: { name: 'demo_v' } });
  });

  test('the long form of include takes overrides, env files and a folder', async () => {
    const { config, dir } = await load({
      'compose.yaml': 'include: [{path: [a/1.yaml, a/2.yaml], env_file: vars, project_directory: b}]',
      vars: 'U=me',
      'a/1.yaml': web('volumes: [./x:/x]'),
      'a/2.yaml': web('user: $U'),
    });
    expect(config.services.web).toMatchObject({ user: 'me', volumes: [{ source: `${dir}/b/x` }] });
  });
});

describe('profiles', () => {
  const file = 'services: {a: {image: i}, b: {image: i, profiles: [x]}, c: {image: i, profiles: [y]}}';

  test.each([
    [{}, ['a']],
    [{ env: { COMPOSE_PROFILES: 'x, y' } }, ['a', 'b', 'c']],
    [{ profiles: ['y'], env: { COMPOSE_PROFILES: 'x' } }, ['a', 'c']],
    [{ profiles: ['*'] }, ['a', 'b', 'c']],
  ])('%j activates %j', async (options, active) => {
    expect(Object.keys((await load(file, options)).config.services)).toEqual(active);
  });

  test("an inactive service's env file and volumes aren't needed", async () => {
    const { config } = await load(
      web('', '  off: {image: i, profiles: [x], env_file: gone, volumes: [v:/v]}\nvolumes: {v: }'),
    );
    expect(config).not.toHaveProperty('volumes');
  });
});

test('sharing a namespace implies a dependency', async () => {
  const { config } = await load(web('pid: service:db', '  db: {image: i}'));
  expect(config.services.web.depends_on).toEqual({
    db: { condition: 'service_started', required: true, restart: true },
  });
});

test.each([
  [web('extends: web'), 'extends itself'],
  [web('extends: {file: compose.yaml, service: web}'), 'extends itself'],
  [web('extends: wbe'), 'there is no service "wbe" in this file; did you mean "web"?'],
  ['include: [compose.yaml]', 'includes itself'],
  [web('depends_on: [db]'), 'there is no service "db"'],
  [web('depends_on: [db]', '  db: {image: i, profiles: [x]}'), 'none of whose profiles is active'],
  [web('depends_on: [db]', '  db: {image: i, links: [web]}'), 'in a cycle: web -> db -> web'],
  [web('volumes: [dta:/a]', 'volumes: {data: }'), 'not declared under the top-level "volumes"; did you mean "data"?'],
  [web('networks: [back]'), '"back" is not declared'],
  [web('networks: [default]\nnetwork_mode: host'), 'exclude each other'],
  [web('scale: 1\ndeploy: {replicas: 2}'), 'differs from deploy.replicas'],
  [web('secrets: [s]', 'secrets: {s: }'), 'needs exactly one of file, environment'],
  ['services: {web: }', 'has no "image"'],
])('%j is refused', async (file, cause) => {
  expect(await refusal(file)).toContain(cause);
});
