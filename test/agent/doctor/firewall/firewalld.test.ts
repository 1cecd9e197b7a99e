import { expect, test } from 'vitest';
import { firewalldFindings } from '../../../../agent/doctor/firewall/firewalld.ts';
import { samplesOf, tunnelNeed } from './samples.ts';

const SAMPLES = new Map(samplesOf('firewalld').map((sample) => [sample.commands.join('; '), sample]));
const SERVICES = {
  berth: '<service>\n  <port protocol="udp" port="7000"/>\n</service>\n',
  'berth-all': '<service>\n  <include service="berth"/>\n</service>\n',
};
const NEED = tunnelNeed('10.77.0.11', '10.77.0.12');
const CLOSED = '';
const OPEN = 'firewall-cmd --permanent --add-port=7000/udp';
const inBoth = (flags) => `sudo firewall-cmd ${flags} && sudo firewall-cmd --permanent ${flags}`;

function listingsAfter(commands) {
  const { zones, policies } = SAMPLES.get(commands);
  return { zones: zones.join('\n'), policies: policies.join('\n') };
}

function findings({ running, permanent = running, needs = [NEED], hasDevices = false }) {
  const state = { running: listingsAfter(running), permanent: listingsAfter(permanent) };
  const serviceFile = (name) => SERVICES[name] ?? '';
  return firewalldFindings({ ...state, defaultZone: 'public', serviceFile }, needs, hasDevices);
}

const PASSED = [{ name: 'firewalld' }];

test.each([...SAMPLES].filter(([, { reached }]) => reached))(
  'after "%s", the doctor agrees with the kernel',
  (running, { reached, remedy }) => {
    const problem = [{ name: 'firewalld', problem: expect.any(String), remedy }];
    expect(findings({ running })).toEqual(reached.length === 2 ? PASSED : problem);
  },
);

test('a port that is open only in one of the two configurations is a problem', () => {
  expect(findings({ running: CLOSED, permanent: OPEN })).toMatchObject([
    { remedy: 'sudo firewall-cmd --zone=public --add-port=7000/udp' },
  ]);
  expect(findings({ running: OPEN, permanent: CLOSED })).toMatchObject([
    {
      problem: expect.stringMatching(/^after the next reload or reboot, firewalld's zone public blocks/),
      remedy: 'sudo firewall-cmd --permanent --zone=public --add-port=7000/udp',
    },
  ]);
});

test("a node needs berth-vx trusted, berth0 in Docker's zone, and VRRP for a floating address", () => {
  const node = { needs: [{ ...NEED, protocol: 'vrrp', port: undefined, remotes: [] }], hasDevices: true };
  const remedies = (running) => findings({ ...node, running }).map(({ remedy }) => remedy);
  expect(remedies(CLOSED)).toEqual([
    inBoth('--zone=public --add-protocol=vrrp'),
    inBoth('--zone=trusted --change-interface=berth-vx'),
  ]);
  const sampleWith = (words) => [...SAMPLES.keys()].find((commands) => commands.includes(words));
  expect(findings({ ...node, running: sampleWith('--add-protocol=vrrp') })).toEqual(PASSED);
  expect(remedies(sampleWith('--add-interface=berth0'))).toContainEqual(
    expect.stringContaining('--permanent --zone=trusted --remove-interface=berth0'),
  );
});
