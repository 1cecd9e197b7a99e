import { expect, test } from 'vitest';
import { load, readWeb, refusal, web } from './project.ts';

const port = (target, more) => ({ mode: 'ingress', protocol: 'tcp', target, ...more });

test.each([
  ['ports: [80]', [port(80)]],
  ['ports: ["127.0.0.1::53/UDP"]', [port(53, { host_ip: '127.0.0.1', protocol: 'udp' })]],
  ['ports: ["[::1]:81:80"]', [port(80, { host_ip: '::1', published: '81' })]],
  ['ports: [90-91:80-81]', [port(80, { published: '90' }), port(81, { published: '91' })]],
  ['ports: [90-99:80]', [port(80, { published: '90-99' })]],
  ['ports: [{target: "80", published: 81, mode: host}]', [port(80, { published: '81', mode: 'host' })]],
  ['volumes: [/cache/]', [{ type: 'volume', target: '/cache', volume: {} }]],
  [
    'volumes: ["~/a:/a:ro,Z,rslave"]',
    [
      {
        type: 'bind',
        source: '/home/user/a',
        target: '/a',
        read_only: true,
        bind: { selinux: 'Z', propagation: 'rslave' },
      },
    ],
  ],
  ['devices: [/dev/dri]', [{ source: '/dev/dri', target: '/dev/dri', permissions: 'rwm' }]],
  [`command: sh -c 'a "b"' c\\ d "" $$(e f)`, ['sh', '-c', 'a "b"', 'c d', '', '$$(e f)']],
  ['command: ""', []],
  ['labels: [a, b=c=d]', { a: '', b: 'c=d' }],
  ['extra_hosts: ["b:1.2.3.4", "a=[::1]"]', ['a=::1', 'b=1.2.3.4']],
  ['extra_hosts: {a: [1.1.1.1, 2.2.2.2]}', ['a=1.1.1.1', 'a=2.2.2.2']],
  ['dns: 9.9.9.9', ['9.9.9.9']],
  ['gpus: all', [{ count: -1 }]],
  ['ulimits: {nproc: 5, nofile: {soft: 1, hard: "2"}}', { nproc: 5, nofile: { soft: 1, hard: 2 } }],
  ['healthcheck: {test: a b, interval: 90s}', { test: ['CMD-SHELL', 'a b'], interval: '1m30s' }],
  ['stop_grace_period: 1d500ms', '24h0m0.5s'],
  ['shm_size: 1.5GB', '1610612736'],
  ['mem_limit: 512 MiB', '536870912'],
  ['privileged: yes', true],
])('%s has its long form', async (line, long) => {
  expect((await readWeb(line))[line.split(':')[0]]).toEqual(long);
});

test.each([
  ['ports: [70000]', 'a port up to 65535'],
  ['ports: [1-3:1-2]', 'differ in length'],
  ['ports: ["localhost:80:80"]', 'not an IP address'],
  ['ports: [{published: 80}]', '"target" is missing'],
  ['volumes: ["${UNSET}:/a"]', 'is a variable not set?'],
  ['volumes: [{type: bind, target: /a}]', 'needs a "source"'],
  ['command: echo "a', 'never closed'],
  ['mem_limit: lots', 'expected a size'],
  ['stop_grace_period: 10', 'with its unit'],
  ['tty: maybe', 'true or false'],
  ['scale: -1', '0 or more'],
  ['healthcheck: {test: [curl]}', 'one of CMD'],
  ['deploy: {x-berth: {}}', 'belongs directly under a service, a volume or a mount'],
])('%s is refused', async (line, cause) => {
  expect(await refusal(web(line))).toContain(cause);
});

test('a shell operator ends a command, as under Compose, with a warning', async () => {
  const { config, warnings } = await load(web('command: migrate && serve'));
  expect(config.services.web.command).toEqual(['migrate']);
  expect(warnings).toEqual([expect.stringContaining('it ends at the "&"')]);
});

test('a Swarm stack file is read, with its older forms', async () => {
  const { config } = await load(
    `version: "3.8"\n${web('secrets: [key]\nconfigs: [{source: site, mode: 0440}]')}
secrets: {key: {external: {name: key_v2}}}
configs: {site: {content: text}}`,
  );
  expect(config.secrets).toEqual({ key: { name: 'key_v2', external: true } });
  expect(config.services.web.secrets).toEqual([{ source: 'key', target: '/run/secrets/key' }]);
  expect(config.services.web.configs).toEqual([{ source: 'site', mode: '0440' }]);
});
