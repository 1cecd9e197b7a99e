import fc from 'fast-check';
import { expect, test } from 'vitest';
import { refusal, translate, web } from './project.ts';

const MIB = 1024 * 1024;
const networks = [{ name: 'demo_default', aliases: ['demo_web', 'web'] }];
const tcp = { mode: 'ingress', protocol: 'tcp' };

test('a service with only an image has no other field than its network', async () => {
  expect((await translate(web(''))).stack).toStrictEqual({
    name: 'demo',
    keep: [],
    services: [{ name: 'web', mode: 'replicated', task: { container: { image: 'app', networks }, placement: {} } }],
  });
});

test.each([
  ['command: a $$b\nentrypoint: []', { command: ['a', '$b'], entrypoint: [] }],
  ['environment: [A=1, B=, UNSET]\nlabels: {k: v}', { environment: { A: '1', B: '' }, labels: { k: 'v' } }],
  [
    'ports: ["0:443", "127.0.0.1:90-99:80", "53:53/udp"]',
    {
      ports: [
        { ...tcp, target: 53, published: 53, protocol: 'udp' },
        { ...tcp, target: 80, published: 90, publishedEnd: 99, hostIp: '127.0.0.1' },
        { ...tcp, target: 443 },
      ],
    },
  ],
  [
    'volumes: [/c, "/x/:/b:ro,z,rshared", {type: bind, source: /x, target: /a}]',
    {
      mounts: [
        { type: 'bind', source: '/x', target: '/a' },
        {
          type: 'bind',
          source: '/x',
          target: '/b',
          readOnly: true,
          createHostPath: true,
          selinux: 'z',
          propagation: 'rshared',
        },
        { type: 'volume', target: '/c' },
      ],
    },
  ],
  [
    'tmpfs: /a:size=1m,mode=755,ro\nvolumes: [{type: tmpfs, target: /b, tmpfs: {size: 2m, mode: 01777}}]',
    {
      mounts: [
        { type: 'tmpfs', target: '/a', sizeBytes: MIB, mode: 0o755, readOnly: true },
        { type: 'tmpfs', target: '/b', sizeBytes: 2 * MIB, mode: 0o1777 },
      ],
    },
  ],
  ['network_mode: host', { networkMode: 'host', networks: undefined }],
  ['restart: unless-stopped', {}],
  ['restart: no', { restart: { condition: 'none' } }],
  ['restart: on-failure:3', { restart: { condition: 'on-failure', maxAttempts: 3 } }],
  [
    'deploy: {restart_policy: {delay: 5s, max_attempts: 2, window: 1m}}',
    { restart: { condition: 'any', delayMs: 5000, maxAttempts: 2, windowMs: 60_000 } },
  ],
  [
    'healthcheck: {test: ok, interval: 1s, timeout: 2s, start_period: 3s, retries: 4}',
    { healthcheck: { test: ['CMD-SHELL', 'ok'], intervalMs: 1000, timeoutMs: 2000, startPeriodMs: 3000, retries: 4 } },
  ],
  [
    'restart: on-failure:3\ndeploy: {restart_policy: {max_attempts: 0, window: 0s, delay: 0s}}',
    { restart: { condition: 'on-failure', delayMs: 0 } },
  ],
  ['healthcheck: {disable: true}', { healthcheck: { test: ['NONE'] } }],
  ['stop_signal: SIGINT\nstop_grace_period: 1m30s', { stopSignal: 'SIGINT', stopGraceMs: 90_000 }],
  [
    'deploy: {resources: {limits: {cpus: "0.5", memory: 8M, pids: 9}, reservations: {cpus: 0.25, memory: 1M}}}',
    { limits: { cpus: 0.5, memoryBytes: 8 * MIB, pids: 9 }, reservations: { cpus: 0.25, memoryBytes: MIB } },
  ],
  [
    'cpus: 2\nmem_limit: 8m\nmem_reservation: 1m\npids_limit: -1',
    { limits: { cpus: 2, memoryBytes: 8 * MIB }, reservations: { memoryBytes: MIB } },
  ],
  ['x-note: 1\ndeploy: {x-note: 1}\ncap_add: []', {}],
])('%j is applied without a warning', async (lines, fields) => {
  const { container, warnings } = await translate(web(lines));
  expect(container).toEqual({ image: 'app', networks, ...fields });
  expect(warnings).toEqual([]);
});

test('mode, replicas, labels and constraints go to the service', async () => {
  const lines = 'scale: 0\ndeploy: {labels: [a=b], placement: {constraints: [node.role==worker, node.labels.a != b]}}';
  expect((await translate(web(lines))).service).toMatchObject({
    replicas: 0,
    labels: { a: 'b' },
    task: { placement: { constraints: ['node.labels.a != b', 'node.role==worker'] } },
  });
  expect((await translate(web('deploy: {mode: global}'))).service.mode).toBe('global');
});

test('volumes and networks have the names that Compose gives them', async () => {
  const { container, warnings } = await translate(
    web(
      'volumes: [a:/a:nocopy, b:/b, c:/c]\nnetworks: {back: {aliases: [api]}, edge: }',
      `volumes: {a: {driver: d, driver_opts: {o: 1}, labels: [k=v]}, b: {name: own}, c: {external: true}}
networks: {back: {internal: true, driver: bridge}, edge: {external: true, name: proxy}}`,
    ),
  );
  expect(container.mounts).toEqual([
    {
      type: 'volume',
      source: 'demo_a',
      target: '/a',
      noCopy: true,
      driver: 'd',
      driverOptions: { o: '1' },
      labels: { k: 'v' },
    },
    { type: 'volume', source: 'own', target: '/b' },
    { type: 'volume', source: 'c', target: '/c', external: true },
  ]);
  expect(container.networks).toEqual([
    { name: 'demo_back', aliases: ['api', 'demo_web', 'web'], internal: true },
    { name: 'proxy', aliases: ['demo_web', 'web'], external: true },
  ]);
  expect(warnings).toEqual([]);
});

test("Swarm's way to name the host's network is network_mode host", async () => {
  const { container } = await translate(
    web('networks: [outside]', 'networks: {outside: {external: true, name: host}}'),
  );
  expect(container).toEqual({ image: 'app', networkMode: 'host' });
});

test('services of inactive profiles are kept', async () => {
  const { stack } = await translate(web('', '  z: {image: i, profiles: [x]}\n  a: {build: ., profiles: [x]}'));
  expect([stack.services.length, stack.keep]).toEqual([1, ['a', 'z']]);
});

test.each([
  [web('cpu_count: 2'), '4:5: service web: cpu_count is not applied'],
  [web('x-breth: {standby: {}}\nx-other: 1'), 'service web: x-breth is not applied; did you mean x-berth?'],
  [web('mem_limit: 512'), 'Docker refuses a memory limit below 6m'],
  [web('ports: [{target: 80, name: http}]'), 'service web: ports.name is not applied'],
  [web('network_mode: host\nports: [80]'), 'ports is not applied, since the network_mode is host'],
  [web('deploy: {mode: global, replicas: 2}'), 'since the mode is global'],
  [web('restart: always\ndeploy: {restart_policy: {condition: none}}'), 'restart is not applied, since'],
  [web('', 'networks: {default: {driver: host}}'), 'network default: driver is not applied'],
])('%j gives one warning', async (file, warning) => {
  expect((await translate(file)).warnings).toEqual([expect.stringContaining(warning)]);
});

test.each([
  [web('network_mode: hots'), 'did you mean "host"?'],
  [web('deploy: {mode: global_job}'), 'did you mean "global-job"?'],
  [web('volumes: [{type: image, source: i, target: /a}]'), "can't mount the type image"],
  [web('volumes: [/a:b]'), 'must be an absolute path'],
  [web('volumes: [/a]\ntmpfs: /a'), '5:12: services.web.tmpfs: something else is mounted'],
  [web('labels: [berth.task=1]'), 'set by Berth alone'],
  [
    web('deploy:\n  placement:\n    constraints: [node.rol == a]'),
    '6:23: services.web.deploy.placement.constraints[0]: ',
  ],
  [web('scale: 100001'), '4:12: services.web.scale: '],
  [web('ports: [80, 0]'), '4:17: services.web.ports[1]: '],
  ['services: {}', 'there is no service'],
  ['volumes: {v: }', 'there is no service'],
  [web('profiles: [x]'), 'no service is in an active profile'],
])('%j is refused', async (file, message) => {
  expect(await refusal(file)).toContain(message);
});

test('the order of keys and of unordered lists changes nothing', async () => {
  const service = {
    image: 'app',
    environment: ['A=1', 'B=2', 'C=3'],
    ports: ['80:80', '81:80', '80:80/udp', '9'],
    volumes: ['/a', '/x:/a/b', '/c'],
    tmpfs: ['/t', '/u'],
    networks: { a: { aliases: ['x', 'y', 'web'] }, b: null },
    restart: 'no',
    deploy: { restart_policy: { delay: '1s' }, placement: { constraints: ['node.role == a', 'node.id != b'] } },
  };
  const file = { services: { web: service, db: { image: 'db' } }, networks: { a: null, b: null } };
  const shuffled = (value) => {
    if (value === null || typeof value !== 'object') return fc.constant(value);
    const entries = fc.tuple(...Object.entries(value).map(([key, item]) => fc.tuple(fc.constant(key), shuffled(item))));
    return entries
      .chain((all) => fc.shuffledSubarray(all, { minLength: all.length }))
      .map((all) => (Array.isArray(value) ? all.map(([, item]) => item) : Object.fromEntries(all)));
  };
  const spec = async (value) => JSON.stringify((await translate(JSON.stringify(value))).stack);
  const wanted = await spec(file);
  const property = fc.asyncProperty(shuffled(file), async (other) => {
    expect(await spec(other)).toBe(wanted);
  });
  await fc.assert(property, { seed: 1, numRuns: 25 });
});
