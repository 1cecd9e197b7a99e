import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { lookUp } from '../../../../agent/hooks/network/dns/names.ts';
import { Encryption } from '../../../../agent/hooks/network/encryption.ts';
import { relaySourceOf } from '../../../../agent/hooks/network/helper/relay.ts';
import { peerArguments } from '../../../../agent/hooks/network/kernel/wireguard.ts';
import { RELAY_SOURCES, within } from '../../../../agent/hooks/network/layout.ts';
import { PeerProbes, PROBES_PER_ROUND } from '../../../../agent/hooks/network/peer-probes.ts';
import { Ruleset } from '../../../../agent/hooks/network/rules/ruleset.ts';
import { PublicKey } from '../../../../shared/model/network.ts';
import { endpoint, HOST, SETTINGS, service, viewOf } from './support.ts';

const peer = (number, more) => ({
  nodeId: `n${number}`,
  address: `192.0.2.${number}`,
  subnet: `10.9.${number}.0/24`,
  addresses: [],
  ...more,
});

describe("a peer's WireGuard endpoint", () => {
  const NOW_MS = 1e12;
  const known = (endpoint, more) => ({
    endpoint,
    allowedIps: ['10.9.2.255/32', '192.0.2.2/32'],
    handshakeAtMs: NOW_MS - 60_000,
    ...more,
  });
  const argumentsFor = (has, more) => peerArguments(peer(2, more), has, SETTINGS, NOW_MS).join(' ');

  test('is set for a new peer, with a keep-alive', () => {
    expect(argumentsFor(undefined)).toBe(
      'allowed-ips 10.9.2.255/32,192.0.2.2/32 endpoint 192.0.2.2:7373 persistent-keepalive 25',
    );
  });

  test.each(['192.0.2.2:7373', '192.0.2.2:40000', '203.0.113.9:40000'])(
    'stays %s while its session lasts',
    (learnt) => {
      expect(argumentsFor(known(learnt))).toBe('');
    },
  );

  test("lets in no address of the cluster's range but the peer's own", () => {
    expect(argumentsFor(undefined, { address: '10.9.3.255' })).toContain('allowed-ips 10.9.2.255/32 ');
  });

  test('goes back to the advertised one when the session is over', () => {
    expect(argumentsFor(known('203.0.113.9:40000', { handshakeAtMs: 0 }))).toBe('endpoint 192.0.2.2:7373');
  });

  test('follows a new address at once, unless it was learnt', () => {
    expect(argumentsFor(known('192.0.2.2:7373'), { address: '192.0.2.8' })).toContain('endpoint 192.0.2.8:7373');
    expect(argumentsFor(known('203.0.113.9:40000'), { address: '192.0.2.8' })).not.toContain('endpoint');
  });
});

describe('probes', () => {
  function rig(peers) {
    const [view, silent, knocks] = [viewOf({ peers }), new Set(), []];
    const probes = new PeerProbes(
      view,
      () => {},
      async (_from, to) => knocks.push(to) && !silent.has(to),
    );
    const rounds = async (count, isUp = true) => {
      for (let round = 0; round < count; round++) {
        probes.probe(isUp);
        await new Promise(setImmediate);
      }
      return [[...view.unreachable], probes.reported];
    };
    return { probes, silent, knocks, rounds };
  }

  test('peers that answer are probed together, in every second round', async () => {
    const { knocks, rounds } = rig([peer(2), peer(3)]);
    const counts = [];
    for (let round = 0; round < 4; round++) counts.push(await rounds(1).then(() => knocks.splice(0).length));
    expect(counts).toEqual([2, 0, 2, 0]);
  });

  test('a peer that falls silent just after an answer is routed around in the fourth round, reported in the sixth, and back with one answer', async () => {
    const { probes, silent, rounds } = rig([peer(2), peer(3)]);
    await rounds(1);
    silent.add('10.9.3.1');
    expect(await rounds(3)).toEqual([[], []]);
    expect(await rounds(1)).toEqual([['n3'], []]);
    expect(await rounds(2)).toEqual([['n3'], ['n3']]);
    expect(probes.isIsolated).toBe(false);
    silent.clear();
    expect(await rounds(1)).toEqual([[], []]);
  });

  test('a new peer has time for its handshake, an older agent is not probed, and a node that is not up blames nobody', async () => {
    const { probes, silent, rounds } = rig([peer(2), peer(3, { addresses: undefined })]);
    silent.add('10.9.2.1').add('10.9.3.1');
    expect(await rounds(11)).toEqual([['n2'], []]);
    expect([await rounds(1), probes.isIsolated]).toEqual([[['n2'], ['n2']], true]);
    expect(await rounds(1, false)).toEqual([[], []]);
  });

  test('in a large cluster the peers take turns', async () => {
    const { knocks, rounds } = rig(Array.from({ length: 200 }, (_, index) => peer(index + 2)));
    await rounds(1);
    expect(knocks.length).toBeLessThanOrEqual(PROBES_PER_ROUND);
    await rounds(3);
    expect(new Set(knocks).size).toBe(200);
  });
});

test("an unreachable peer's tasks leave the balancer and the names, unless their service has no other", () => {
  const tasks = [2, 3].map((number) => endpoint(`t${number}`, 'a_web', `10.9.${number}.2`, { nodeId: `n${number}` }));
  const caller = endpoint('t1', 'a_db', '10.9.1.2');
  const view = viewOf({ services: [service('a_web', '10.9.255.1')], endpoints: [...tasks, caller] });
  const rules = new Ruleset(HOST);
  rules.apply(view.whole());
  rules.take();
  const without = (...nodeIds) => {
    view.unreachable = new Set(nodeIds);
    rules.setUnreachable(view.unreachable);
    return { commands: rules.take().commands.join('\n'), names: lookUp(view, caller, 'tasks.web').addresses };
  };
  expect(without('n3')).toEqual({ commands: expect.stringMatching(/inc mod 1 map @service_/), names: ['10.9.2.2'] });
  expect(without('n2', 'n3')).toEqual({
    commands: expect.stringMatching(/10.9.255.1 : goto lost_/),
    names: ['10.9.2.2', '10.9.3.2'],
  });
  expect(without().commands).toMatch(/10.9.255.1 : goto service_/);
});

test('an IPv6 client is relayed from a range that says whether its address is private', () => {
  const groups = fc.array(fc.nat(0xffff), { minLength: 7, maxLength: 7 });
  const ranges = { '2a01': '127.128.0.0/10', fd12: '127.192.0.0/10', fe80: '127.192.0.0/10' };
  fc.assert(
    fc.property(fc.constantFrom(...Object.keys(ranges)), groups, (first, rest) => {
      const source = relaySourceOf([first, ...rest.map((group) => group.toString(16))].join(':'));
      expect([within(source, ranges[first]), within(source, RELAY_SOURCES)]).toEqual([true, true]);
    }),
    { seed: 1 },
  );
  expect([relaySourceOf('::1'), relaySourceOf('fe80::1%eth0')]).toEqual(['127.0.0.1', relaySourceOf('fe80::1')]);
});

test("a node keeps its key, and replaces a damaged one or another node's", async () => {
  const files = new Map();
  const state = { read: async (name) => files.get(name), write: async (name, text) => void files.set(name, text) };
  const keyOf = async (nodeId) => {
    const encryption = new Encryption({ state, nodeId });
    await encryption.check();
    encryption.obstacle = undefined;
    return encryption.fact().publicKey;
  };
  const [first, again, clones] = [await keyOf('a'), await keyOf('a'), await keyOf('b')];
  files.set('wireguard.key', files.get('wireguard.key').slice(0, -40));
  expect([PublicKey.parse(first), new Set([first, clones, await keyOf('b')]).size]).toEqual([again, 3]);
});
