import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { parse } from 'yaml';
import { ROOT } from '../../scripts/checkout.ts';
import { dockerCompose } from '../../scripts/docker-compose.ts';
import { isOnPath } from '../../scripts/packages.ts';
import { sharedCluster } from '../support/cluster.ts';
import { eventually, untilPasses } from '../support/eventually.ts';
import { BOX_1, idle, lab } from '../support/lab.ts';

const FILE = join(ROOT, 'test/e2e/compose/compose.yaml');
const { services } = parse(readFileSync(FILE, 'utf8'), { merge: true });

// Berth has n1, and Docker Compose has n2.
const cluster = sharedCluster({ hosts: ['n1'], managerArgs: ['--node-timeout', '30s'] });
const compose = await dockerCompose();

/** What is meant to differ. Everything else in Config, HostConfig and Mounts has to be the same. */
const INTENDED = {
  'Config.Image': 'Berth pins the digest',
  'Config.AttachStdout': 'nothing attaches',
  'Config.AttachStderr': 'nothing attaches',
  'Config.MacAddress': 'Compose asks for it in a way that engines below 25 skip',
  'HostConfig.RestartPolicy': 'the agent restarts containers',
  'HostConfig.Links': 'links are names on the network',
  // The same mounts can be asked for in several ways. What comes of them is compared, in `Mounts` and `kernel`.
  'Config.Volumes': 'a way to ask for mounts',
  'HostConfig.Binds': 'a way to ask for mounts',
  'HostConfig.Mounts': 'a way to ask for mounts',
  'HostConfig.Tmpfs': 'a way to ask for mounts',
};

const isEmpty = (value) => !value || (typeof value === 'object' && Object.values(value).every(isEmpty));
const sorted = (list) => list?.toSorted((a, b) => (JSON.stringify(a) < JSON.stringify(b) ? -1 : 1));

/** A container's settings by their path, without what is unset, and with services' names for containers' ids. */
function settingsOf({ Config, HostConfig, Mounts }, names) {
  const labels = Object.entries(Config.Labels).filter(([key]) => !/^(berth|com\.docker\.compose)\./.test(key));
  const config = {
    ...Config,
    Hostname: Config.Hostname.replace(/^n\d$/, 'its host'),
    Labels: labels,
    ExposedPorts: Object.keys(Config.ExposedPorts ?? {}),
  };
  const hostConfig = { ...HostConfig, SecurityOpt: HostConfig.SecurityOpt?.map((each) => each.replace(/[:=]/, '=')) };
  const mounts = Mounts.filter(({ Type }) => Type !== 'tmpfs').map(
    ({ Type, Name, Source, Destination, RW, Propagation }) => ({
      from: Type === 'bind' ? Source : Name.replace(/^[\da-f]{64}$/, 'anonymous'),
      Destination,
      RW,
      Propagation,
    }),
  );
  const all = [
    ...Object.entries(config).map(([key, value]) => [`Config.${key}`, value]),
    ...Object.entries(hostConfig).map(([key, value]) => [`HostConfig.${key}`, value]),
    ['Mounts', mounts],
  ];
  const isOrdered = (path) => /Cmd|Entrypoint|Dns/.test(path);
  const kept = all
    .filter(([path, value]) => !(path in INTENDED) && !isEmpty(value))
    .map(([path, value]) => [path, Array.isArray(value) && !isOrdered(path) ? sorted(value) : value]);
  const text = JSON.stringify(Object.fromEntries(kept));
  return JSON.parse(text.replace(/\b[\da-f]{12}(?:[\da-f]{52})?\b/g, (id) => names[id.slice(0, 12)] ?? id));
}

async function survey(host, serviceOf) {
  const engine = lab.engine(host);
  const listed = (await engine.listContainers({ all: true })).filter(({ Labels }) => serviceOf(Labels));
  const names = Object.fromEntries(listed.map(({ Id, Labels }) => [Id.slice(0, 12), serviceOf(Labels)]));
  const found = {};
  for (const { Id, Labels } of listed) {
    const info = await engine.getContainer(Id).inspect();
    const mounted = info.HostConfig.Privileged
      ? []
      : readFileSync(`/proc/${info.State.Pid}/mounts`, 'utf8').split('\n');
    const kernel = sorted(mounted.filter((line) => /^tmpfs \/(run|work|scratch) /.test(line)));
    found[serviceOf(Labels)] = { ...settingsOf(info, names), kernel };
  }
  return found;
}

test('Docker Compose and Berth make the same containers of the same files', async () => {
  const disk = readdirSync('/sys/block').find((name) => existsSync(`/dev/${name}`));
  const env = {
    IMAGE: BOX_1,
    DISK: `/dev/${disk}`,
    CGROUP: `/${lab.prefix}/own`,
    HAS_INIT: String(isOnPath('docker-init')),
  };
  await Promise.all(['n1', 'n2'].map((host) => lab.docker(host, 'network', 'create', 'local')));
  const [deployed] = await Promise.all([
    cluster.run(['deploy', '-f', FILE, 'demo'], { env }),
    lab.output('n2', [...compose, '-f', FILE, '-p', 'demo', 'up', '--detach', '--quiet-pull'], { env }),
  ]);
  expect(deployed.code, deployed.stderr).toBe(0);
  expect(deployed.stderr).not.toContain('not applied');
  await lab.output('n2', [...compose, '-f', FILE, '-p', 'demo', 'create', 'privileged'], { env });
  await cluster.run(['deploy', '--detach', '--profile', 'created', '-f', FILE, 'demo'], { env });
  const filters = { label: ['berth.service=demo_privileged'] };
  await eventually(async () => (await lab.engine('n1').listContainers({ all: true, filters })).length > 0);

  const theirs = await survey('n2', (labels) => labels['com.docker.compose.service']);
  const ours = await survey('n1', (labels) => labels['berth.service']?.replace('demo_', ''));
  expect(Object.keys(theirs).sort()).toEqual(Object.keys(services).sort());
  expect(ours).toEqual(theirs);

  for (const host of ['n1', 'n2'])
    expect(await lab.docker(host, 'exec', 'given-name', 'cat', '/dev/shm/hook')).toBe('ran 7 /www');
  expect(await cluster.berth('exec', 'demo_sidecar', 'ip', 'link')).toContain(services.network.mac_address);
  const reach = 'for name in process linked given-name host; do ping -c1 -W5 $name >/dev/null; done';
  await cluster.berth('exec', 'demo_sidecar', 'sh', '-ec', reach);
});

test('a named container is updated in place, with its hooks and templates, and what shares its network follows', async () => {
  onTestFinished(() => lab.output('n1', ['rm', '-rf', '/srv/stops']));
  const file = (release) => ({
    services: {
      vpn: {
        image: BOX_1,
        command: idle('httpd -h /www'),
        container_name: 'db',
        hostname: '{{.Node.Hostname}}-{{.Task.Slot}}',
        environment: { RELEASE: release },
        volumes: ['/srv/stops:/stops'],
        pre_stop: [{ command: ['sh', '-c', 'echo $$RELEASE >>/stops/log'] }],
        deploy: { update_config: { monitor: '0s' } },
      },
      app: { image: BOX_1, command: idle(), network_mode: 'service:vpn', restart: 'no' },
    },
  });
  const before = await cluster.launch('demo', file('one'));
  await cluster.deploy('demo', file('two'));
  expect(await lab.docker('n1', 'exec', 'db', 'sh', '-c', 'echo $(hostname) $RELEASE')).toBe('n1-1 two');
  await untilPasses(async () =>
    expect(await cluster.berth('exec', 'demo_app', 'wget', '-qO-', 'http://db/')).toBe('1'),
  );
  const appOf = (tasks) => tasks.find(({ service }) => service === 'demo_app').id;
  expect(appOf(await cluster.ps('demo'))).toBe(appOf(before));
  expect((await cluster.run(['scale', 'demo_vpn=2'])).stderr).toContain('has a container_name');
  await cluster.berth('rm', 'demo');
  expect(await lab.output('n1', ['cat', '/srv/stops/log'])).toBe('one\ntwo');
});

test("containers have Compose's labels, and Compose neither lists, adopts, starts nor removes them", async () => {
  const box = (more = {}) => ({ image: BOX_1, command: idle(), network_mode: 'none', ...more });
  const docker = (...args) => lab.docker('n1', ...args);
  const forged = { 'com.docker.compose.config-hash': 'x', 'com.docker.compose.oneoff': 'False' };
  // An image that was committed from a container of Compose's.
  const labels = Object.entries({ ...forged, 'com.docker.compose.project': 'mail' });
  const original = await docker('create', ...labels.flatMap((pair) => ['-l', pair.join('=')]), BOX_1, 'true');
  await docker('commit', original, 'committed');
  await docker('rm', original);
  onTestFinished(() => docker('rmi', '-f', 'committed'));
  await cluster.deploy('mail', {
    services: {
      db: box({ deploy: { replicas: 2 } }),
      orphan: box({ labels: forged }),
      copy: box({ image: 'committed', pull_policy: 'never' }),
      done: box({ command: ['true'], restart: 'no' }),
    },
  });
  const found = (label, format) => docker('ps', '-a', '-f', `label=${label}`, '--format', format);
  const replicas = await found('com.docker.compose.service=db', '{{.Label "com.docker.compose.container-number"}}');
  expect(replicas.split('\n').sort()).toEqual(['1', '2']);
  const members = await found('com.docker.compose.project=mail', '{{.Label "com.docker.compose.service"}}');
  expect(members.split('\n').sort()).toEqual(['db', 'db', 'done', 'orphan']);

  const ids = (await found('berth.stack=mail', '{{.ID}}')).split('\n');
  const states = () => docker('inspect', '-f', '{{.Name}} {{.State.Status}} {{.State.StartedAt}}', ...ids);
  const before = await states();
  const file = cluster.composeFile('theirs', { services: { db: box(), done: box() } });
  const underCompose = (...args) => lab.output('n1', [...compose, '-f', file, '-p', 'mail', ...args]);
  expect(await underCompose('ps', '--all', '--quiet')).toBe('');
  for (const args of [['up', '--detach'], ['up', '--detach', '--remove-orphans'], ['stop'], ['start']])
    await underCompose(...args);
  expect(await underCompose('ps', '--all', '--format', '{{.Name}}')).toBe('mail-db-1\nmail-done-1');
  await underCompose('down', '--remove-orphans');
  expect(await states()).toBe(before);
});

test('a deploy fails when a service shares the network of one that only exits', async () => {
  const services = {
    vpn: { image: BOX_1, command: ['false'], restart: 'on-failure:2' },
    app: { image: BOX_1, command: idle(), network_mode: 'service:vpn' },
  };
  const { code, stderr } = await cluster.tryDeploy('tunnel', { services }, { flags: ['--timeout', '60s'] });
  expect([code, stderr]).toEqual([1, expect.stringContaining('deploying tunnel failed')]);
  expect(stderr).toContain('it shares the network of tunnel_vpn');
});
