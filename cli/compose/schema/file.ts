import { fileExtension, volumeExtension } from './extension.ts';
import { dictionary } from './pairs.ts';
import { count } from './quantities.ts';
import { service } from './service.ts';
import { chain, EXTENSION, flag, list, named, oneOrList, path, record, type Shape, shortOr, text } from './shapes.ts';

/** A network, volume, secret or config. The older `external: {name: N}` becomes `external: true` and `name: N`. */
function resource(fields: Record<string, Shape>): Shape {
  const external = shortOr(flag, record({ name: text }), flag.schema);
  return chain(record({ name: text, external, labels: dictionary, ...fields }), (node) => {
    const older = node.get('external');
    if (!older?.isMap) return node;
    const [name, olderName] = [node.get('name'), older.get('name')];
    if (name && olderName && name.text !== olderName.text) olderName.fail('differs from "name"; keep only "name"');
    return node.set({ external: older.with(true), name: name ?? olderName });
  });
}

const driver = { driver: text, driver_opts: dictionary };

const network = resource({
  ...driver,
  attachable: flag,
  enable_ipv4: flag,
  enable_ipv6: flag,
  internal: flag,
  ipam: record({
    driver: text,
    config: list(record({ subnet: text, ip_range: text, gateway: text, aux_addresses: dictionary })),
    options: dictionary,
  }),
});

const volume = chain(resource({ ...driver, [EXTENSION]: volumeExtension }), (node, context) => {
  const options = node.get('driver_opts');
  const device = options?.get('device');
  if (!device?.text || node.get('driver')?.text !== 'local' || options?.get('o')?.text !== 'bind') return node;
  return node.set({ driver_opts: options.set({ device: path(device, context) }) });
});

const payload = { environment: text, file: path, template_driver: text, [EXTENSION]: fileExtension };

const include = shortOr(
  (node, context) => ({ path: [path(node, context)] }),
  record({ path: oneOrList(path), env_file: oneOrList(path), project_directory: path }, { required: ['path'] }),
);

/** One document of a Compose file or a Swarm stack file. */
export const composeFile = record({
  version: text,
  name: text,
  include: list(include),
  services: named(service),
  networks: named(network),
  volumes: named(volume),
  secrets: named(resource({ ...payload, ...driver })),
  configs: named(resource({ ...payload, content: text })),
  models: named(record({ name: text, model: text, context_size: count, runtime_flags: list(text) })),
});

/**
 * The JSON Schema for editors. It is generated from the shapes that read a file, so the two always know the same keys.
 */
export const COMPOSE_JSON_SCHEMA: object = {
  $schema: 'http://json-schema.org/draft-07/schema#',
  title: 'A Compose file as Berth reads it, with x-berth',
  ...composeFile.schema,
};
