import { expect, test } from 'vitest';
import { toStackSpec } from '../../../cli/compose/index.ts';
import { load, refusal, translate, web } from './project.ts';

const PROFILE = '{\n  "comment": "a  b",\n  "value": 18446744073709551615\n}\n';
const containersOf = ({ stack }) => Object.fromEntries(stack.services.map(({ name, task }) => [name, task.container]));
const aliasesOf = (container) => container.networks[0].aliases;

test.each([
  [
    'privileged: false\ntty: false\ncap_drop: []\nshm_size: 0\ncpu_shares: 0\nisolation: default\nattach: false',
    undefined,
  ],
  ['init: false\nmem_swappiness: 0\nmemswap_limit: -1', { init: false, swappiness: 0, memorySwapBytes: -1 }],
  ['cap_add: [B, A, B]\ndns: [10.0.0.2, 10.0.0.1]', { capAdd: ['A', 'B'], dns: ['10.0.0.2', '10.0.0.1'] }],
  ['extra_hosts: ["a:host-gateway", "b=[::1]"]', { extraHosts: ['a:host-gateway', 'b:::1'] }],
  ['expose: [80, 90-91/UDP, "8080:81"]', { expose: ['80/tcp', '81/tcp', '90-91/udp'] }],
  ['ulimits: {memlock: -1}', { ulimits: [{ name: 'memlock', soft: -1, hard: -1 }] }],
  [
    'security_opt: ["seccomp:unconfined", no-new-privileges]',
    { securityOptions: ['no-new-privileges', 'seccomp=unconfined'] },
  ],
  ['pre_stop: [{command: a b, user: root}]', { preStop: [{ command: ['a', 'b'], user: 'root' }] }],
  [
    'pid: container:x1\nvolumes_from: ["container:x2:ro"]',
    { pidMode: 'container:x1', volumesFrom: [{ container: 'x2', readOnly: true }] },
  ],
])('%j gives its settings', async (lines, settings) => {
  const { container, warnings } = await translate(web(lines));
  expect([container.settings, warnings]).toEqual([settings, []]);
});

test('mounts and health checks take their newer options', async () => {
  const { container, warnings } = await translate(
    web(`healthcheck: {start_interval: 2s}
tmpfs: /c:exec,uid=1,size=10%
volumes: [{type: volume, target: /a, volume: {subpath: b/}}, {type: bind, source: /x, target: /b, bind: {recursive: disabled}}]`),
  );
  expect(container).toMatchObject({
    healthcheck: { startIntervalMs: 2000 },
    mounts: [{ subpath: 'b' }, { recursive: 'disabled' }, { options: ['exec', 'uid=1', 'size=10%'] }],
  });
  expect(warnings).toEqual([]);
});

test.each([PROFILE, `\ufeff${PROFILE.replaceAll('\n', '\r\n')}`])(
  'a seccomp profile travels whole (%#)',
  async (text) => {
    const { container } = await translate({
      'compose.yaml': web('security_opt: ["seccomp:./p.json"]'),
      'p.json': text,
    });
    expect(container.settings.securityOptions).toEqual(['seccomp={"comment":"a  b","value":18446744073709551615}']);
  },
);

test('a seccomp profile that is not JSON is refused', async () => {
  const files = { 'compose.yaml': web('security_opt: [seccomp=p.json]'), 'p.json': '{' };
  expect(await refusal(files)).toContain(
    '4:20: services.web.security_opt[0]: the seccomp profile p.json is not valid JSON',
  );
});

test('sharing names the other service in full, by its container_name too, and makes its IPC shareable', async () => {
  const lines = 'network_mode: container:tunnel\npid: service:vpn\nipc: service:vpn\nvolumes_from: ["vpn:ro"]';
  const { web: app, vpn } = containersOf(await translate(web(lines, '  vpn: {image: i, container_name: tunnel}')));
  const volumesFrom = [{ service: 'demo_vpn', readOnly: true }];
  expect(app).toEqual({ image: 'app', shares: { network: 'demo_vpn', pid: 'demo_vpn', ipc: 'demo_vpn', volumesFrom } });
  expect(vpn.settings.ipcMode).toBe('shareable');
});

test('a service answers to its container_name, its hostname and the aliases of links to it', async () => {
  const result = await translate(web('links: [db, "db:pg"]', '  db: {image: i, container_name: c1, hostname: h1}'));
  expect([aliasesOf(containersOf(result).db), result.warnings]).toEqual([['c1', 'db', 'demo_db', 'h1', 'pg'], []]);
});

test('an alias that two links give to two services holds for each service that links', async () => {
  const result = await translate(
    web('links: ["a:db"]', '  a: {image: i}\n  b: {image: i}\n  c: {image: i, links: ["b:db"]}'),
  );
  expect(Object.values(containersOf(result)).flatMap(aliasesOf)).not.toContain('db');
  const links = Object.values(containersOf(result)).flatMap(({ settings }) => settings?.externalLinks ?? []);
  expect([links.sort(), result.warnings]).toEqual([['demo_a:db', 'demo_b:db'], []]);
});

test("templates get the service's labels here, and the rest later", async () => {
  const value = '{{index .Service.Labels "com.docker.stack.namespace"}} {{.Service.Labels.a}} {{.Task.Slot}} {{.Name}}';
  const { container, warnings } = await translate(web(`environment: {A: '${value}'}\ndeploy: {labels: [a=b]}`));
  expect([container.environment.A, warnings]).toEqual(['demo b {{.Task.Slot}} {{.Name}}', []]);
});

test.each([
  [web('environment: {N: "{{.Node.Name}}"}'), '4:19: service web: a template in environment.N is not one that Berth'],
  [web('network_mode: container:vpn\nports: [80]'), "ports is not applied, since the network is another container's"],
  [
    web('network_mode: container:vpn\nhostname: a'),
    "hostname is not applied, since the network is another container's",
  ],
  [web('container_name: c1\ndeploy: {update_config: {order: start-first}}'), 'order: start-first is not applied'],
  [web('links: [db]', '  db: {image: i, network_mode: host}'), 'have no network in common'],
])('%j gives one warning', async (file, warning) => {
  expect((await translate(file)).warnings).toEqual([expect.stringContaining(warning)]);
});

test.each([
  [web('container_name: c1\nscale: 2'), '4:5: services.web.container_name: only one container can have the name'],
  [web('container_name: a/b'), 'a container name is'],
  [web('container_name: c1', '  z: {image: i, container_name: c1}'), 'the service web has the same container_name'],
  [web('container_name: c1\npid: container:c1'), 'expected the name of another service'],
  [
    web('container_name: c1\npid: container:c2', '  z: {image: i, container_name: c2, pid: "container:c1"}'),
    'in a cycle',
  ],
  [web('ipc: service:z', '  z: {image: i, ipc: private}'), 'make that "shareable"'],
  [web('dns: example.org'), 'expected an IP address'],
  [web('extra_hosts: [a=b]'), 'expected an IP address or host-gateway'],
  [web('ulimits: {nofiles: 1}'), 'did you mean "nofile"?'],
  [web('ulimits: {nofile: {soft: 2, hard: 1}}'), 'the soft limit is above the hard one'],
  [web('security_opt: [seccomp=gone.json]'), "can't read gone.json: no such file"],
  [web('security_opt: [privileged]'), 'expected NAME=VALUE'],
  [web('expose: [1-65535, 2-65535, 3-65535]'), 'more than the limit'],
  [web('oom_score_adj: 2000'), '4:20: services.web.oom_score_adj: '],
  [web('volumes: [{type: volume, target: /a, volume: {subpath: a/../..}}]'), 'a relative path inside the volume'],
])('%j is refused', async (file, message) => {
  expect(await refusal(file)).toContain(message);
});

test('a file with no active service can be taken as empty, with a warning', async () => {
  const { stack, warnings } = await toStackSpec(await load(web('profiles: [x]')), { mayBeEmpty: true });
  expect([stack.services, warnings]).toEqual([[], [expect.stringContaining('no service is in an active profile')]]);
});
