import { chmodSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { FILE_LIMITS } from '../../../../shared/model/secrets.ts';
import { web } from '../../compose/project.ts';
import { complete, refused, textOf } from './support.ts';

test('targets default as in Compose, and owners and modes are read in each spelling', async () => {
  const grants = `secrets: [a, {source: a, target: b, uid: 1000, gid: "7", mode: 0400}, {source: a, target: /etc/c, mode: 288}]
configs: [site, {source: site, target: etc/site.conf, uid: "0", mode: "0555"}]`;
  const { container, warnings } = await complete(
    web(grants, 'secrets: {a: {external: true}}\nconfigs: {site: {content: x}}'),
  );
  const secret = { kind: 'secret', name: 'a', external: true };
  expect(container.files).toEqual([
    { ...secret, target: '/etc/c', mode: 0o440 },
    { kind: 'config', name: 'site', target: '/etc/site.conf', mode: 0o555 },
    { ...secret, target: '/run/secrets/a' },
    { ...secret, target: '/run/secrets/b', uid: 1000, gid: 7, mode: 0o400 },
    { kind: 'config', name: 'site', target: '/site' },
  ]);
  expect(warnings).toEqual([]);
});

test('a file, a folder, a variable and inline text are sent byte for byte, and an external one is not', async () => {
  const binary = Buffer.from([0xef, 0xbb, 0xbf, 0, 0xff, 13, 10]);
  const declared = `secrets: {key: {file: key}, certs: {file: certs}, token: {environment: TOKEN}, far: {external: true, name: far_v2}}
configs: {site: {content: "for \${WHO}"}, script: {file: run.sh}, blank: {content: ""}}`;
  const { contents, container } = await complete(
    {
      'compose.yaml': web('secrets: [key, certs, token, far]\nconfigs: [site, script, blank]', declared),
      '.env': 'TOKEN=t0ken\nWHO=you',
      key: binary,
      'certs/live/a.pem': 'pem',
      'run.sh': 'true',
    },
    { arrange: (dir) => [chmodSync(join(dir, 'key'), 0o600), chmodSync(join(dir, 'run.sh'), 0o700)] },
  );
  expect(contents['secret:key']).toEqual([{ type: 'file', path: '', mode: 0o444, base64: binary.toString('base64') }]);
  expect(contents['secret:certs'].map(({ path }) => path)).toEqual(['', 'live', 'live/a.pem']);
  expect(['secret:token', 'config:site', 'config:blank'].map((key) => textOf(contents[key][0]))).toEqual([
    't0ken',
    'for you',
    '',
  ]);
  expect(contents['config:script'][0].mode).toBe(0o555);
  expect(Object.keys(contents)).toHaveLength(6);
  expect(container.files).toContainEqual({
    kind: 'secret',
    name: 'far_v2',
    external: true,
    target: '/run/secrets/far',
  });
});

test.each([
  ['secrets: [s]', '{file: gone}', /^compose.yaml:5:\d+: secrets.s.file: can't send .*gone: it doesn't exist$/],
  ['secrets: [s]', '{file: "${HOME}/gone"}', /can't send the path \(set by a variable\): it doesn't exist$/],
  ['secrets: [s]', '{environment: UNSET}', /can't send the variable "UNSET": it is not set$/],
  ['secrets: [s]', '{file: /dev/zero}', /it is a socket, a pipe or a device$/],
  ['secrets: [s]', '{external: true, name: "a/b"}', /secrets.s.name: a name is up to/],
  ['secrets: [s]', '{external: true, template_driver: jinja}', /the only template driver is "golang"/],
  ['secrets: [{source: s, uid: www}]', '{external: true}', /^compose.yaml:4:.*uid: expected a number/],
  ['secrets: [{source: s, target: /a}]\ntmpfs: /a', '{external: true}', /something else is mounted on the same target/],
])('%s with %s is refused at its place', async (lines, declared, message) => {
  expect(await refused(web(lines, `secrets: {s: ${declared}}`))).toMatch(message);
});

test('one file and the whole stack each have a limit', async () => {
  const files = (sizeBytes) => ({
    'compose.yaml': web('configs: [a, b, c]', 'configs: {a: {file: big}, b: {file: big}, c: {content: x}}'),
    big: Buffer.alloc(sizeBytes),
  });
  expect(await refused(files(FILE_LIMITS.bytes + 1))).toMatch(/configs.a.file: .* larger than the limit of 2 ?MiB/);
  expect(await refused(files(FILE_LIMITS.bytes))).toMatch(/configs.c.content: .* past the limit of 4 ?MiB/);
  expect(Object.keys((await complete(files(FILE_LIMITS.bytes - 1))).contents)).toHaveLength(3);
});

test('an offline plan only warns of what is missing', async () => {
  const file = web('secrets: [a, b]', 'secrets: {a: {file: gone}, b: {environment: UNSET}}');
  const { warnings } = await complete(file, { purpose: 'offline-plan' });
  expect(warnings).toEqual([expect.stringMatching(/doesn't exist$/), expect.stringMatching(/is not set$/)]);
});

test('a secret from a driver counts as external, and says so', async () => {
  const { container, warnings } = await complete(web('secrets: [s]', 'secrets: {s: {driver: vault, name: s}}'));
  expect(container.files).toMatchObject([{ name: 's', external: true }]);
  expect(warnings).toEqual([expect.stringMatching(/driver of a secret is not applied, so it counts as external/)]);
});
