import { isIP } from 'node:net';
import type { Context } from '../context.ts';
import type { Node } from '../tree.ts';
import { choice, either, inAnyCase, listOf, TEXT, textMatching } from './json.ts';
import { count } from './quantities.ts';
import { chain, expected, oneOf, read, record, type Shape, shape, text, textOf } from './shapes.ts';

const MAX_PORT = 65535;
const DEFAULTS = { mode: 'ingress', protocol: 'tcp' };
const PROTOCOLS = ['tcp', 'udp', 'sctp'];
const ANY_PROTOCOL = inAnyCase(`|${PROTOCOLS.join('|')}`);
const RANGE = '\\d+(-\\d+)?';
const SHORT_PORT = textMatching(
  `((.*:)?(${RANGE})?:)?${RANGE}(/(${ANY_PROTOCOL}))?`,
  'ports such as 8080:80 or 127.0.0.1:53:53/udp',
  { type: ['integer'], minimum: 0, maximum: MAX_PORT },
);

export function portRange(written: string, node: Node): { first: number; last: number } {
  const [, from, to = from] = /^(\d+)(?:-(\d+))?$/.exec(written) ?? [];
  const [first, last] = [Number(from), Number(to)];
  if (!(first <= last && last <= MAX_PORT)) {
    node.fail(`expected a port up to ${MAX_PORT} or a rising range of them, as in 8080:80 or 8000-8010:8000-8010`);
  }
  return { first, last };
}

const protocol: Shape = shape(choice(PROTOCOLS, ANY_PROTOCOL), (node, context) =>
  oneOf(...PROTOCOLS)(node.with(textOf(node).toLowerCase() || 'tcp'), context),
);

const hostIp: Shape = shape(TEXT, (node) => {
  const address = textOf(node).replace(/^\[(.*)\]$/, '$1');
  return address === '' || isIP(address) ? node.with(address) : node.fail("the host's address is not an IP address");
});

const longPort = chain(
  record(
    {
      name: text,
      mode: text,
      host_ip: hostIp,
      target: chain(count, (node) => node.with(portRange(node.text, node).first)),
      published: chain(text, (node) => {
        if (node.text) portRange(node.text, node);
        return node;
      }),
      protocol,
      app_protocol: text,
    },
    { required: ['target'] },
  ),
  (node) => node.defaults(DEFAULTS),
);

/** `[[ADDRESS:]HOST:]CONTAINER[/PROTOCOL]`: one entry for each of the container's ports. */
function shortPorts(node: Node, context: Context): Node[] {
  const parts = textOf(node).split(':');
  const [container = '', ...protocolName] = (parts.pop() ?? '').split('/');
  const host = parts.pop() ?? '';
  const targets = portRange(container, node);
  const hosts = host ? portRange(host, node) : undefined;
  const span = targets.last - targets.first;
  if (hosts && span > 0 && hosts.last - hosts.first !== span) {
    node.fail("the host's range of ports and the container's differ in length");
  }
  const shared = {
    host_ip: hostIp(node.make(parts.join(':')), context).text || undefined,
    protocol: protocol(node.make(protocolName.join('/')), context),
  };
  context.budget.spend(node, span * 5);
  return Array.from({ length: span + 1 }, (_, offset) => {
    const pool = hosts && span === 0 && hosts.last > hosts.first;
    const published = hosts && (pool ? `${hosts.first}-${hosts.last}` : String(hosts.first + offset));
    return node.make({ ...shared, target: targets.first + offset, published }).defaults(DEFAULTS);
  });
}

export const ports: Shape = shape(listOf(either(SHORT_PORT, longPort.schema)), (node, context) => {
  if (!node.isList) expected(node, 'a list');
  const kept = node.items.filter((item) => item.tag !== 'reset');
  return node.with(kept.flatMap((item) => (item.isMap ? read(longPort, item, context) : shortPorts(item, context))));
});
