// Three booted machines become a cluster by one command and two pasted lines, and one command upgrades it. The machines
// have Docker and Node already; test/vm/ joins one that has neither.
import { mkdirSync, readdirSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { ROOT } from '../../scripts/checkout.ts';
import { BOX_1, Lab } from '../../scripts/lab/lab.ts';
import { TEST_LAB } from '../../scripts/lab/orphans.ts';
import { output } from '../../scripts/process.ts';
import { decodeToken, encodeToken } from '../../shared/api/token.ts';
import { VERSION } from '../../shared/util/version.ts';
import { untilPasses } from '../support/eventually.ts';
import { NEXT, writePackage } from '../support/packages.ts';
import { Machine } from './machine.ts';
import { copyTree, offlineNpm } from './packages.ts';

const SLOW_MS = 900_000;
const PROGRAM = '/usr/local/lib/node_modules/berth-orchestrator';
const INSTALLED = [PROGRAM, '/usr/local/bin/berth', '/var/lib/berth', '/etc/systemd/system/berth*'];

let lab: Lab;
let machines: Machine[];
let packageFile: string;
let npm: Record<string, string>;
let line: string;

/** The machines have no route out, and share this machine's cache. */
const fillNpmCache = (file) =>
  output(['npm', 'install', '--global', `--prefix=${dirname(file)}`, '--prefer-offline', file], { timeoutMs: SLOW_MS });

beforeAll(async () => {
  lab = await Lab.up(`${TEST_LAB}-join`, 3);
  const tree = await copyTree(join(lab.dir, 'tree'));
  await output(['cp', '-a', join(ROOT, 'node_modules'), tree]);
  const folder = join(lab.dir, 'packed');
  mkdirSync(folder);
  await output(['npm', 'pack', '--pack-destination', folder], { cwd: tree, timeoutMs: SLOW_MS });
  packageFile = join(folder, readdirSync(folder)[0]);
  await fillNpmCache(packageFile);
  npm = await offlineNpm();
  const env = { ...npm, PATH: `/usr/local/bin:${lab.searchPath}`, BERTH_NODE_TIMEOUT: '1m' };
  const shared = [npm.npm_config_cache];
  machines = await Promise.all(lab.hosts.map((name) => Machine.boot(lab, name, { name, env, shared })));
  await machines[0].sh('npm install --global --prefix /usr/local "$1"; berth install up', { args: [packageFile] });
  line = await machines[0].sh('berth token agent --command');
}, SLOW_MS);

afterAll(() => lab?.down());

const paste = (machine, text, options) => machine.try(`cd /tmp; ${text}`, options);
const versions = () => Promise.all(machines.map((machine) => machine.sh('setpriv --reuid=nobody berth --version')));

test(
  'a line that is wrong in any way says so, and installs nothing',
  async () => {
    const [token] = /berth1_\S+/.exec(line);
    const foreign = encodeToken({ ...decodeToken(token), caHash: 'another' });
    const expired = await machines[0].sh('berth token agent --command --ttl 1ms');
    await machines[1].write('/srv/old/node', '#!/bin/sh\necho v18.19.1\n');
    await machines[1].write('/srv/old/apt-get', '#!/bin/sh\n');
    await machines[1].write('/srv/old/apt-cache', '#!/bin/sh\necho "  Candidate: 18.19.1+dfsg-6ubuntu5"\n');
    await machines[1].sh('chmod +x /srv/old/*');
    const cases = [
      [line.replace(/'[0-9a-f]{4}/, "'0000"), 'computed checksum did NOT match'],
      [line.replace(token, token.slice(0, -9)), 'that is not a whole Berth token'],
      [line.replace(token, foreign), 'it belongs to a different cluster'],
      [expired, 'the token has expired'],
      [`${line} --lable a=b`, "unknown option '--lable'"],
      [`PATH=/srv/old:$PATH; ${line}`, /needs Node 20\.19\.0 or later, and apt offers 18\.19\.1.*nodejs\.org/s],
    ];
    for (const [text, cause] of cases) {
      const { code, stderr } = await paste(machines[1], text);
      expect([code > 0, stderr]).toEqual([true, expect.stringMatching(cause)]);
      expect(await machines[1].sh(`ls -d ${INSTALLED.join(' ')} 2>/dev/null || true`)).toBe('');
    }
    const own = await paste(machines[0], line);
    expect([own.code, own.stdout, own.stderr]).toEqual([
      1,
      '',
      expect.stringContaining('use the token on the one that is to join'),
    ]);
  },
  SLOW_MS,
);

test(
  'two pasted lines join two machines, one with wget alone, and a second paste keeps the node and its containers',
  async () => {
    const [first, second, third] = machines;
    expect(await paste(second, `${line} --label zone=attic`)).toMatchObject({
      code: 0,
      stdout: expect.stringMatching(
        /Installing Berth from the manager.*This machine is the node n2, and is connected/s,
      ),
    });
    expect(await paste(third, `curl() { return 127; }; ${line}`)).toMatchObject({ code: 0 });
    const web = {
      image: BOX_1,
      command: 'httpd -f -h /www',
      init: true,
      ports: ['8080:80'],
      deploy: { mode: 'global' },
    };
    await first.write('/srv/demo/compose.yaml', JSON.stringify({ services: { web } }));
    await first.sh('berth deploy -f /srv/demo/compose.yaml');
    const [nodes, tasks] = [await first.json('node ls'), await first.json('ps demo')];

    expect(await paste(second, line)).toMatchObject({ code: 0 });
    expect((await first.json('node ls')).map(({ id }) => id)).toEqual(nodes.map(({ id }) => id));
    expect(nodes[1].labels).toEqual({ zone: 'attic' });
    await untilPasses(async () => expect(await first.json('ps demo')).toEqual(tasks));
    expect(await second.sh('ls -A /tmp /usr/local/lib/node_modules')).not.toContain('berth-join');
    expect(await second.sh('journalctl --all')).not.toContain('berth1_');
    expect(await first.sh('berth upgrade "$1"', { args: [packageFile] })).toBe(
      `Every manager and agent runs ${VERSION}.`,
    );
  },
  SLOW_MS,
);

test(
  'one command upgrades the units under load, with no reload of systemd, and an agent that fails goes back',
  async () => {
    const [first, second, third] = machines;
    const tasks = await first.json('ps demo');
    const reloads = () => Promise.all(machines.map((each) => each.sh('systemctl show -p UnitsLoadTimestampMonotonic')));
    const before = await reloads();
    const requests = `for n in $(seq 20000); do
    [ ! -e /srv/stop ] || break; curl -sm 20 10.77.0.1$((n % 3 + 1)):8080 || echo lost; sleep 0.05; done`;
    const load = third.sh(requests);
    onTestFinished(() => Promise.all([third.sh('touch /srv/stop'), load]));

    // No module of the running version is this one, so the manager needs npm, and here that needs its offline settings.
    const dependencies = {
      ...JSON.parse(await first.sh(`cat ${PROGRAM}/package.json`)).dependencies,
      'github-slugger': '2.0.0',
    };
    const prelude = `if (process.argv.includes('agent') && process.getBuiltinModule('fs').existsSync('/srv/fault')) process.exit(2);`;
    const args = [writePackage(lab.dir, { dependencies, prelude })];
    await fillNpmCache(args[0]);
    const settings = Object.entries(npm).map(([name, value]) => `${name.replace('npm_config_', '')}=${value}\n`);
    await first.write('/root/.npmrc', settings.join(''));
    await second.sh('touch /srv/fault');
    expect(await first.try('berth upgrade "$1"', { args })).toMatchObject({
      code: 1,
      stderr: expect.stringContaining(
        `stopped at the agent on n2: ${NEXT} exited with 2, so it went back to ${VERSION}`,
      ),
    });
    expect(await versions()).toEqual([NEXT, VERSION, VERSION]);

    await second.sh('rm /srv/fault');
    expect(await first.sh('berth upgrade "$1"', { args })).toContain(
      `✓ n2\n✓ n3\nEvery manager and agent runs ${NEXT}.`,
    );
    expect(await versions()).toEqual([NEXT, NEXT, NEXT]);
    await third.sh('touch /srv/stop');
    expect(new Set((await load).split('\n'))).toEqual(new Set(['1']));
    expect(await first.json('ps demo')).toEqual(tasks);
    expect(await reloads()).toEqual(before);

    await second.sh('berth install agent');
    expect((await first.json('node ls'))[1]).toMatchObject({ agentVersion: NEXT, connected: true });
    expect(await third.sh('berth uninstall --yes; ls /var/lib/berth || true')).not.toContain('program\n');
  },
  SLOW_MS,
);
