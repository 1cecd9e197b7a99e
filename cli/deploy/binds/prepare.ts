// Resolves a stack's use of local files. A bind from the project's folder either pins its service to this node, or is
// sent along as a read-only copy.
import { hostname, networkInterfaces } from 'node:os';
import type { LocateRequest, Location } from '../../../shared/api/secrets.ts';
import type { ServiceSpec } from '../../../shared/model/spec.ts';
import { inodeOf, thisSystem } from '../../../shared/util/fs.ts';
import type { LocalStack } from '../../compose/translate/draft.ts';
import type { Session } from '../../context.ts';
import { shortList } from '../../output/text.ts';
import type { PrepareStep } from '../preparation.ts';
import { Attachments, shownPath } from './attachments.ts';
import type { OnNode } from './deployed-folder.ts';
import { onDeployedFolder } from './deployed-folder.ts';
import { packObjects } from './objects.ts';
import { type Obstacle, Packer } from './packer.ts';
import { type ProjectBind, projectBindsOf } from './project-binds.ts';

/** Which node this machine is, and what has been packed so far. */
interface BindContext extends Location {
  local: LocalStack;
  attachments: Attachments;
  packer: Packer;
}

function isSpread({ mode, replicas = 1 }: ServiceSpec): boolean {
  return mode === 'global' || mode === 'global-job' || replicas > 1;
}

function refuse({ bind: { source, mount }, reason }: Obstacle): never {
  const waysOut = [
    ...(mount.readOnly ? [] : ['add ":ro" if the service only reads it']),
    'deploy from the node that is to have it',
    mount.readOnly ? 'build it into the image' : 'use a named volume',
    "or bind an absolute path of the node, outside the project's folder",
  ];
  return source.fail(
    `this machine is no node of the cluster, and ${shownPath(source)} can't be sent to one: ${reason}. ` +
      `Ways out: ${waysOut.join('; ')}`,
  );
}

/**
 * Pins a service to this node, or sends copies of its binds. Copies are tried first if this machine isn't a node, or if
 * the service has several replicas or already runs elsewhere.
 */
async function pinOrCopy(service: ServiceSpec, binds: ProjectBind[], context: BindContext): Promise<ServiceSpec> {
  const { node, elsewhere, folders, local, attachments, packer } = context;
  const deployed = node ? undefined : onDeployedFolder(local, service, binds, context);
  const stay = ({ service: kept, node: name, paths }: OnNode): ServiceSpec => {
    const message = `${service.name} uses ${shortList(paths)} on ${name}, and not this machine's files`;
    for (const { source } of binds.slice(0, 1)) attachments.warn(source, message);
    return kept;
  };
  if (deployed && folders.some((each) => each.service === service.name)) return stay(deployed);
  if (!node || isSpread(service) || elsewhere.includes(service.name)) {
    const packed = await packer.pack(service, binds);
    if ('task' in packed) return packed;
    if (deployed) return stay(deployed);
    if (!node) refuse(packed);
    const { source } = packed.bind;
    if (isSpread(service))
      attachments.warn(
        source,
        `${service.name} runs only on ${node.name}, which has ${shownPath(source)}: ${packed.reason}`,
      );
  }
  const { task } = service;
  return { ...service, task: { ...task, placement: { ...task.placement, projectNodeId: node.id } } };
}

/** Gives a stack what it needs of this machine's files: secrets, configs, and binds from the project's folder. */
export const withProjectBinds: PrepareStep = async (session, local, purpose) => {
  const attachments = new Attachments();
  await packObjects(local, attachments, purpose);
  const packer = new Packer(attachments, local.directory);
  const services: ServiceSpec[] = [];
  let location: Location | undefined;
  for (const service of local.stack.services) {
    const binds = projectBindsOf(local, service);
    if (binds[0] && purpose !== 'offline-plan') {
      location ??= await locate(session, local);
      // An absolute path that is deployed as the node's stays so, even if the file is now kept in a folder above it.
      const hostPaths = Object.hasOwn(location.hostPaths, service.name) ? location.hostPaths[service.name] : [];
      const own = binds.filter(({ source, mount }) => source.origin.relative || !hostPaths?.includes(mount.source));
      services.push(own[0] ? await pinOrCopy(service, own, { ...location, local, attachments, packer }) : service);
      continue;
    }
    const writable = binds.find(({ mount }) => !mount.readOnly);
    const { source } = writable ?? binds[0] ?? {};
    const outcome = writable
      ? 'pins it to the node that it is deployed from, and is refused from any other machine'
      : 'may pin it to the node that it is deployed from';
    if (source) attachments.warn(source, `${service.name} binds from the project's folder, which ${outcome}`);
    services.push(service);
  }
  const { contents, warnings } = attachments;
  return {
    ...local,
    stack: { ...local.stack, services, ...(Object.keys(contents).length > 0 && { contents }) },
    warnings: [...local.warnings, ...warnings],
  };
};

const MAX_ADDRESSES = 1000;

/** Asks the manager which node this machine is, if any. This works without permission to read the agent's files. */
async function locate({ api }: Session, { stack, directory }: LocalStack): Promise<Location> {
  const system = (await thisSystem()) ?? '';
  const addresses = Object.values(networkInterfaces()).flatMap((list = []) => list.map(({ address }) => address));
  const request: LocateRequest = {
    stack: stack.name,
    hostname: hostname(),
    addresses: addresses.slice(0, MAX_ADDRESSES),
    whereabouts: { system, directory, inode: await inodeOf(directory) },
  };
  return api.call('POST /v1/locate', { body: request });
}
