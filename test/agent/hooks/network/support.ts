import fc from 'fast-check';
import { View } from '../../../../agent/hooks/network/view.ts';

export const SETTINGS = {
  range: '10.9.0.0/16',
  serviceRange: '10.9.255.0/24',
  subnet: '10.9.1.0/24',
  port: 7373,
  mtu: 1450,
};
export const HOST = { settings: SETTINGS, resolvers: ['192.0.2.53'], addresses: ['192.0.2.10', '10.9.1.1'] };

export function update({ removed = {}, ...parts } = {}) {
  const nothing = { peers: [], services: [], endpoints: [] };
  return { full: false, ...nothing, ...parts, removed: { ...nothing, ...removed } };
}

export function viewOf(parts) {
  const view = new View();
  view.apply(update({ full: true, settings: SETTINGS, ...parts }));
  return view;
}

/** `name` is STACK_SERVICE. */
export function service(name, address, { networks, ...more } = {}) {
  const [stack, short] = name.split('_');
  const on = (networks ?? [`${stack}_default`]).map((network) => ({ name: network, aliases: [short] }));
  return { name, stack, address, networks: on, ports: [], ...more };
}

export function endpoint(taskId, name, address, more = {}) {
  const [stack] = name.split('_');
  return {
    taskId,
    service: name,
    stack,
    nodeId: 'n',
    address,
    networks: [`${stack}_default`],
    ports: [],
    isServing: true,
    ...more,
  };
}

const NAMES = ['a_web', 'a_db', 'b_"; flush ruleset #\n'];
const ids = (prefix, count) => fc.nat(count - 1).map((number) => `${prefix}${number}`);
const few = (item, maxLength = 3) => fc.array(item, { maxLength });
const networks = fc.subarray(['front', 'back', '$x }\n'], { minLength: 1 });

/**
 * Changes among so few names and addresses that they collide in every way. With `isDistinct`, no two share an address
 * or a port.
 */
export function changes(isDistinct) {
  const portsOf = (index) =>
    fc.subarray(['tcp', 'udp'].map((protocol) => ({ published: 80 + (isDistinct ? index : 0), protocol })));
  const anyService = fc
    .nat(2)
    .chain((index) =>
      fc
        .record({ ports: portsOf(index), networks, hasAddress: fc.boolean() })
        .map(({ hasAddress, ...more }) =>
          service(NAMES[index], hasAddress ? `10.9.255.${isDistinct ? index + 1 : 1}` : undefined, more),
        ),
    );
  const anyEndpoint = fc.tuple(fc.nat(7), fc.nat(2), fc.nat(1), fc.nat(1)).chain(([number, index, node, shift]) =>
    fc
      .record({ ports: portsOf(index), networks, isServing: fc.nat(3).map(Boolean), isInternal: fc.boolean() })
      .map((more) =>
        endpoint(`t${number}`, NAMES[index], `10.9.${1 + node}.${2 + (isDistinct ? number : shift)}`, {
          ...more,
          ports: more.ports.map((port) => ({ ...port, target: 8000 + shift })),
        }),
      ),
  );
  const anyPeer = fc.tuple(fc.nat(2), fc.nat(1)).map(([number, shift]) => ({
    nodeId: `n${number}`,
    address: `192.0.2.${20 + number + shift}`,
    subnet: `10.9.${2 + number}.0/24`,
    addresses: shift ? ['192.0.2.99', `198.51.100.${number}`] : undefined,
  }));
  return fc
    .record({
      peers: few(anyPeer, 1),
      services: few(anyService),
      endpoints: few(anyEndpoint, 5),
      removed: fc.record({
        peers: few(ids('n', 3), 1),
        services: few(fc.constantFrom(...NAMES), 1),
        endpoints: few(ids('t', 8)),
      }),
    })
    .map(update);
}
