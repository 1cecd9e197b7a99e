import { expect, test } from 'vitest';
import { checkAddress } from '../../../../manager/workers/doctor/address.ts';

const OWN = { node: { name: 'n1', hostname: 'nas', role: 'manager' }, isConnected: true };
const worker = (isConnected) => ({ node: { name: 'n2', hostname: 'pi', role: 'worker' }, isConnected });

/** By default, the machine was at 10.0.0.11 when the manager started, is now at 10.0.0.21, and has lost its worker. */
async function check({
  addresses = ['10.0.0.11:7373'],
  isFromFlag = false,
  hostsAtStart = ['10.0.0.11'],
  hosts = ['10.0.0.21'],
  names = {},
  answering = [],
  nodes = [OWN, worker(false)],
} = {}) {
  const dialled = [];
  const machine = {
    hostname: 'nas',
    cidrs: ['127.0.0.1/8', ...hosts.map((host) => `${host}/24`)],
    resolve: async (name) => names[name] ?? [],
    answers: async ({ host }) => dialled.push(host) && answering.includes(host),
  };
  const advertised = { addresses, isFromFlag, hostsAtStart, currentHosts: () => hosts };
  return { ...(await checkAddress(advertised, nodes, machine)), dialled };
}

test("an address that the machine has lost is its node's problem, and the agents are sent to the new one", async () => {
  const { findings, reconnectRemedy } = await check({
    hostsAtStart: ['10.0.0.11', '100.64.0.1'],
    hosts: ['100.64.0.1', '10.0.0.21'],
  });
  expect(findings).toEqual([
    {
      node: 'n1',
      name: "manager's address",
      problem: expect.stringMatching(/advertises 10.0.0.11:7373, .* any more; the machine is at 10.0.0.21$/),
      remedy: expect.stringMatching(/restart the manager \(.*berth install up"\).* --manager 10.0.0.21:7373/),
    },
  ]);
  expect(reconnectRemedy).toContain('--manager 10.0.0.21:7373');
});

test('a manager that was restarted with its old --advertise is told to change the flag', async () => {
  const { findings } = await check({ isFromFlag: true, hostsAtStart: ['10.0.0.21'], nodes: [worker(false)] });
  expect(findings).toMatchObject([
    { node: null, remedy: expect.stringMatching(/--advertise 10.0.0.21:7373 .*berth install manager/) },
  ]);
});

test('a name that leads to the lost address is to be pointed at the new one, with no restart', async () => {
  const names = { 'nas.home.arpa': ['10.0.0.11'] };
  const { findings, reconnectRemedy } = await check({ addresses: ['nas.home.arpa:7373'], isFromFlag: true, names });
  expect(findings).toMatchObject([{ remedy: 'point nas.home.arpa at 10.0.0.21' }]);
  expect(reconnectRemedy).toContain('by itself');
});

test('a machine with no address is not told to restart anything', async () => {
  expect((await check({ hosts: [] })).findings).toMatchObject([{ remedy: "bring the machine's network back up" }]);
});

test.each(['203.0.113.5:7000', 'home.example:7000', 'unknown.example:7000'])(
  "%s may be a NAT's: it is no problem and isn't dialled, but a lost node's remedy says where it must lead",
  async (address) => {
    const result = await check({ addresses: [address], isFromFlag: true, names: { 'home.example': ['203.0.113.5'] } });
    expect(result).toMatchObject({ findings: [], dialled: [] });
    expect(result.reconnectRemedy).toMatch(/a NAT, a proxy or DNS must lead from it to 10.0.0.21/);
  },
);

test.each([
  ['an address that something answers at', { answering: ['10.0.0.11'] }],
  ['a name for the loopback address', { addresses: ['nas:7373'], names: { nas: ['127.0.1.1'] } }],
  ['an address next door while workers connect', { hostsAtStart: ['10.0.0.21'], nodes: [OWN, worker(true)] }],
  [
    'a lost second address while workers connect',
    { addresses: ['10.0.0.21:7373', '10.0.0.11:7373'], nodes: [OWN, worker(true), worker(false)] },
  ],
])('%s is no problem', async (_what, setUp) => {
  expect((await check(setUp)).findings).toEqual([]);
});

test('after a restart at a new address, a lost node is told of --manager', async () => {
  const { findings, reconnectRemedy } = await check({ addresses: ['10.0.0.21:7373'], hostsAtStart: ['10.0.0.21'] });
  expect(findings).toEqual([]);
  expect(reconnectRemedy).toMatch(/can reach 10.0.0.21:7373\. If .* --manager 10.0.0.21:7373/);
});
