import { type NetworkAttachment, Port } from '../../../shared/model/network.ts';
import { portRange } from '../schema/ports.ts';
import { canonical, type Row } from './draft.ts';
import type { Field } from './field.ts';

export const MODES = ['host', 'bridge', 'none'];

/** A bridge stands in for these, with a warning. The engine makes no second network of `host` or `null`. */
const UNAPPLIED_DRIVERS = ['overlay', 'host', 'null'];

function driverOf(network: Field | undefined): string | undefined {
  if (UNAPPLIED_DRIVERS.includes(network?.node.get('driver')?.text ?? '')) return undefined;
  const driver = network?.get('driver')?.text;
  return driver === 'bridge' ? undefined : driver;
}

const networks: Row = (field, { stack, project, spec, container }) => {
  const byName = new Map<string, NetworkAttachment>();
  const attachments = field.entries;
  for (const [key, attachment] of attachments) {
    const network = project.get('networks')?.get(key);
    const name = network?.get('name')?.text ?? key;
    const external = network?.get('external')?.on;
    if (external && MODES.includes(name)) {
      // How a Swarm stack says network_mode. The engine takes no aliases on these, and no other network beside them.
      if (attachments.length > 1) attachment.node.failAtKey(`Docker's ${name} network can't be joined with others`);
      container.networkMode = name;
      return;
    }
    const own = { driver: driverOf(network), internal: network?.get('internal')?.on };
    network?.get('ipam');
    const written = [...(attachment.get('aliases')?.texts ?? []), ...(byName.get(name)?.aliases ?? [])];
    const aliases = canonical([spec.name, `${stack}_${spec.name}`, ...written.filter(Boolean)], String) ?? [];
    byName.set(name, { name, aliases, external, ...(!external && own) });
  }
  container.networks = canonical([...byName.values()], (attachment) => attachment.name);
};

const ports: Row = (field, { container, warn }) => {
  const all = field.items.map((item) => {
    const { first, last } = portRange(item.get('published')?.text ?? '0', item.node);
    const port = {
      target: item.get('target')?.number,
      published: last > 0 ? first : undefined,
      publishedEnd: last > first ? last : undefined,
      protocol: item.get('protocol')?.text,
      hostIp: item.get('host_ip')?.text,
      mode: item.get('mode')?.text,
    };
    return item.check(Port, port) as Port;
  });
  if (container.networkMode !== 'host' && container.networkMode !== 'none') {
    container.ports = canonical(all, (port) => String(port.target).padStart(5, '0'));
  } else if (all.length > 0) {
    warn(field, `ports is not applied, since the network_mode is ${container.networkMode}`);
  }
};

export const NETWORK_ROWS: Record<string, Row> = { networks, ports };
