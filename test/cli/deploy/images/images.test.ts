import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { toStackSpec } from '../../../../cli/compose/index.ts';
import { buildOrders } from '../../../../cli/deploy/images/build.ts';
import { choose } from '../../../../cli/deploy/images/choose.ts';
import { loginsFor, readDockerConfigs } from '../../../../cli/deploy/images/docker-config.ts';
import { withImages } from '../../../../cli/deploy/images/prepare.ts';
import { ManagerApi } from '../../../../shared/client/api.ts';
import { load, refusal, translate, web } from '../../compose/project.ts';
import { captured, scratch } from '../../support.ts';

const ID = `sha256:${'1'.repeat(64)}`;
const read = async (files, options) => toStackSpec(await load(files, options));

test.each([
  ['if_not_present', { pullPolicy: 'missing' }],
  ['never', { pullPolicy: 'never' }],
  ['weekly', { pullPolicy: 'missing', refreshMs: 604_800_000 }],
  ['every_1w12h', { pullPolicy: 'missing', refreshMs: 648_000_000 }],
  ['refresh\npull_refresh_after: 1h', { pullPolicy: 'missing', refreshMs: 3_600_000 }],
  ['build', undefined],
])('pull_policy: %s is read', async (policy, source) => {
  expect((await translate(web(`pull_policy: ${policy}`))).container.imageSource).toEqual(source);
});

test('a wrong policy or context is refused at its place', async () => {
  expect(await refusal(web('pull_policy: sometimes'))).toMatch(/4:18.*expected always, never/);
  expect(await refusal(web('build: {additional_contexts: {a: "service:b"}}'))).toMatch(/4:\d+.*there is no service/);
});

test('builds come after those that they need, and only for platforms that a node has', async () => {
  const local = await read(`services:
    a: {build: {additional_contexts: {base: "service:Base"}, platforms: [linux/amd64, linux/s390x]}}
    Base: {build: .}`);
  expect(buildOrders(local, [{ os: 'linux', arch: 'amd64' }])).toMatchObject([
    { service: 'Base', image: 'demo-base', platforms: [undefined] },
    { service: 'a', platforms: ['linux/amd64'], contexts: { base: 'demo-base' } },
  ]);
  const cycle = await read('services: {a: {build: {additional_contexts: {me: "service:a"}}}}');
  expect(() => buildOrders(cycle, [])).toThrow('which needs this one first');
});

test.each([
  ['found', [], [], 'shadowed'],
  ['found', ['lab.test/app'], [], 'registry'],
  ['absent', ['lab.test/app'], [], 'send'],
  ['unknown', ['lab.test/app'], [], 'registry'],
  ['unknown', ['lab.test/base'], [], 'send'],
  ['absent', [], ['pi'], 'registry', 'pi would need agent 0.4.0'],
])(
  'an image that is %s in its registry, pulled from %j, with the older nodes %j: %s',
  async (status, origins, olderNodes, use, words = undefined) => {
    const warning = words && expect.stringContaining(words);
    expect(await choose({ id: ID, origins }, { image: 'lab.test/app', status, olderNodes })).toEqual({ use, warning });
  },
);

async function logins(config, registries, helpers = {}, more = {}) {
  const [dir, warnings] = [scratch(), []];
  const [env, warn] = [{ DOCKER_CONFIG: dir, PATH: `${dir}:/usr/bin:/bin`, ...more }, (text) => warnings.push(text)];
  writeFileSync(join(dir, 'config.json'), typeof config === 'string' ? config : `\ufeff${JSON.stringify(config)}\r\n`);
  for (const [name, script] of Object.entries(helpers))
    writeFileSync(join(dir, `docker-credential-${name}`), `#!/bin/sh\n${script}`, { mode: 0o755 });
  return { found: await loginsFor(registries, (await readDockerConfigs(env, warn)).all, env, warn), warnings };
}

test('logins are found as Docker finds them, for the given registries only', async () => {
  const auths = {
    'https://index.docker.io/v1/': {},
    'https://old.test/v1/': { auth: btoa('ann:with:colon') },
    'token.test': { auth: btoa('0:'), identitytoken: 'refresh' },
    'unused.test': { auth: btoa('a:b') },
  };
  const helpers = {
    store: `[ "$(cat)" = https://index.docker.io/v1/ ] && echo '{"Username":"hub","Secret":"s"}' && exit
      echo credentials not found in native keychain; exit 1`,
    cloud: `echo '{"Username":"<token>","Secret":"t"}'`,
  };
  const config = { auths, credsStore: 'store', credHelpers: { 'cloud.test': 'cloud' } };
  expect(await logins(config, ['docker.io', 'old.test', 'token.test', 'cloud.test', 'none.test'], helpers)).toEqual({
    found: {
      'docker.io': { username: 'hub', password: 's' },
      'old.test': { username: 'ann', password: 'with:colon' },
      'token.test': { identityToken: 'refresh' },
      'cloud.test': { identityToken: 't' },
    },
    warnings: [],
  });
});

test('DOCKER_AUTH_CONFIG comes before the file and its helpers, for the registries that it has', async () => {
  const auths = (...hosts) => Object.fromEntries(hosts.map(([host, user]) => [host, { auth: btoa(`${user}:secret`) }]));
  const config = { auths: auths(['a.test', 'file'], ['b.test', 'file']), credHelpers: { 'a.test': 'gone' } };
  const DOCKER_AUTH_CONFIG = JSON.stringify({ auths: auths(['a.test', 'ci'], ['https://index.docker.io/v1/', 'hub']) });
  const { found, warnings } = await logins(config, ['a.test', 'b.test', 'docker.io'], {}, { DOCKER_AUTH_CONFIG });
  expect([Object.values(found).map(({ username }) => username), warnings]).toEqual([['ci', 'file', 'hub'], []]);
});

test('a broken config or helper is warned of without being quoted', async () => {
  const results = [
    await logins('{"auths": hush', ['a.test']),
    await logins({ credsStore: 'bad' }, ['a.test'], { bad: 'echo hush; echo hush >&2' }),
    await logins({ credsStore: 'gone' }, ['a.test']),
    await logins({}, ['a.test'], {}, { DOCKER_AUTH_CONFIG: '{hush' }),
  ];
  expect(results.map(({ warnings }) => warnings.join())).toEqual([
    expect.stringContaining("config.json can't be read"),
    expect.stringContaining('docker-credential-bad gave no login for a.test'),
    expect.stringContaining('it is not on the PATH'),
    expect.stringContaining("DOCKER_AUTH_CONFIG can't be read"),
  ]);
  expect(JSON.stringify(results)).not.toContain('hush');
});

/** Completes a stack with a `docker` that only takes notes, so that builders that this machine lacks can be covered. */
async function complete(
  files,
  purpose,
  { host = 'ssh://builder', status = 'absent', env = {}, inspected = {}, pulls = false, config = {} } = {},
) {
  const dir = scratch();
  const image = {
    Id: ID,
    Os: 'linux',
    Architecture: 'amd64',
    Size: 1,
    RepoTags: ['demo-web:latest', 'lab.test/app:1'],
    ...inspected,
  };
  const script = `#!/bin/sh
    case "$1 $2" in
      "build --help") echo --tag --build-arg --secret --ssh --load ;;
      build*) echo "$* WORD=$WORD SECRET=$BERTH_BUILD_SECRET_0 $(cat)" >>${dir}/notes ;;
      context*) echo ssh://of-context ;;
      pull*) ${pulls} ;;
      image*) echo '${JSON.stringify(image)}' ;;
    esac`;
  writeFileSync(join(dir, 'docker'), script, { mode: 0o755 });
  writeFileSync(join(dir, 'config.json'), JSON.stringify(config));
  onTestFinished(() => vi.unstubAllEnvs());
  const variables = { PATH: `${dir}:/usr/bin:/bin`, DOCKER_CONFIG: dir, DOCKER_HOST: host, DOCKER_CONTEXT: '' };
  for (const [name, value] of Object.entries(variables)) vi.stubEnv(name, value);
  const calls = [];
  const call = async (_method, path, body) => {
    calls.push(path);
    if (path.endsWith('look-up')) return body.images.map((name) => ({ image: name, status, olderNodes: [] }));
    return path.endsWith('reserve') ? { stored: true } : [];
  };
  const { stack, warnings } = await withImages(
    { api: new ManagerApi({ call }), ...captured() },
    await read(files, { env }),
    purpose,
  );
  const notes = existsSync(join(dir, 'notes')) ? readFileSync(join(dir, 'notes'), 'utf8') : '';
  const environments = stack.services.map(({ task }) => task.container.environment);
  return {
    environments,
    sources: stack.services.map(({ task }) => task.container.imageSource),
    warnings,
    calls,
    notes,
  };
}

const SHIPPED = { shipped: [{ id: ID, platform: 'linux/amd64' }] };
const BUILT = { ...SHIPPED, sourceHash: expect.any(String) };
const NO_ENGINE = { host: 'unix:///nowhere/docker.sock' };
const built = (keys = '') => ({ 'compose.yaml': `services: {web: {build: ., ${keys}}}`, Dockerfile: '' });

test("values stay off the builder's command line, and a key that it lacks is warned of", async () => {
  const file = `
    services:
      web: {build: {dockerfile_inline: FROM scratch, args: {WORD: hush}, secrets: [key], ssh: [default], shm_size: 1m}}
      twin: {image: demo-web}
    secrets: {key: {environment: KEY}}`;
  const { notes, warnings, sources } = await complete(file, 'deploy', { env: { KEY: 'shush' } });
  expect(notes.replace(/ -- .*App/, '')).toBe(
    'build --tag=demo-web --build-arg=WORD --secret=id=key,env=BERTH_BUILD_SECRET_0 --ssh=default --load --file=- ' +
      'WORD=hush SECRET=shush FROM scratch\n',
  );
  expect(warnings).toEqual([expect.stringMatching(/service web: build.shm_size is not applied: .* has no --shm-size/)]);
  expect(sources).toEqual([BUILT, BUILT]);
});

test('a plan builds and sends nothing, and says what a deploy would do', async () => {
  const { notes, calls, warnings, sources } = await complete(built(), 'plan');
  expect({ notes, calls, sources }).toEqual({ notes: '', calls: ['/v1/nodes'], sources: [BUILT] });
  expect(warnings).toEqual([expect.stringContaining('a deploy builds demo-web first')]);
  expect((await complete(built(), 'plan', NO_ENGINE)).warnings.join()).toContain('a deploy would fail');
});

test('a named image is built, unless its policy prefers a registry that has it', async () => {
  const builds = async (policy, status) =>
    (await complete(built(`image: "lab.test/app:1", ${policy}`), 'deploy', { status })).notes !== '';
  expect(await builds('', 'found')).toBe(true);
  expect(await builds('pull_policy: missing', 'found')).toBe(false);
  expect(await builds('pull_policy: missing', 'absent')).toBe(true);
});

test('with no local engine, a plain stack asks nothing, and a build needs a name to fall back on', async () => {
  expect(await complete(web(''), 'deploy', NO_ENGINE)).toMatchObject({
    environments: [undefined],
    calls: [],
    warnings: [],
    sources: [undefined],
  });
  await expect(complete(built(), 'deploy', NO_ENGINE)).rejects.toThrow(
    "service web can't be built: this machine's Docker",
  );
  const named = await complete(built('image: "lab.test/app:1"'), 'deploy', NO_ENGINE);
  expect(named).toMatchObject({ sources: [undefined], warnings: [expect.stringContaining('is used as it is')] });
});

test.each([
  ['pulled, by its identity', { Pull: [{ Repository: 'lab.test/app' }] }, false, 'unknown', undefined],
  ['built, by its identity', { Build: [{}] }, true, 'unknown', { ...SHIPPED, localId: ID }],
  ['of no known origin, which the engine finds in the registry', undefined, true, 'unknown', undefined],
  ['of no known origin, which the engine finds nowhere', undefined, false, 'unknown', { ...SHIPPED, localId: ID }],
  ['of no known origin, whose tag has moved in the registry', undefined, false, 'found', undefined],
])("the containerd store's image that is %s", async (_what, Identity, pulls, status, source) => {
  const inspected = { RepoDigests: [`lab.test/app@${ID}`], Identity };
  const file = 'services: {web: {image: "lab.test/app:1"}}';
  expect((await complete(file, 'deploy', { inspected, pulls, status })).sources).toEqual([source]);
});

test("the proxies of Docker's config reach each service in both cases, unless its file names the variable", async () => {
  const config = { proxies: { default: { httpProxy: 'http://p:1', noProxy: '.lan', ftpProxy: '' } } };
  const files = {
    'compose.yaml': `services:
      a: {image: box}
      b: {image: box, environment: [HTTP_PROXY=http://own, http_proxy=, NO_PROXY], env_file: b.env}`,
    'b.env': 'no_proxy=db',
  };
  expect((await complete(files, 'plan', { config })).environments).toEqual([
    { HTTP_PROXY: 'http://p:1', http_proxy: 'http://p:1', NO_PROXY: '.lan', no_proxy: '.lan' },
    { HTTP_PROXY: 'http://own', http_proxy: '', no_proxy: 'db' },
  ]);
});

test.each([
  ['ssh://builder', 'own'],
  ['ssh://other', 'default'],
  ['', 'context'],
])('with DOCKER_HOST=%s, the proxies are those of the entry "%s"', async (host, allProxy) => {
  const proxies = {
    default: { allProxy: 'default' },
    'ssh://builder': { allProxy: 'own' },
    'ssh://of-context': { allProxy: 'context' },
  };
  const { environments } = await complete(web(''), 'deploy', { host, config: { proxies, currentContext: 'far' } });
  expect(environments).toEqual([{ ALL_PROXY: allProxy, all_proxy: allProxy }]);
});
