// Asks a CSI plugin whether it is ready, and what it can do.
import { z } from 'zod';
import type { CapabilityMethod } from './protocol.ts';
import { CsiError, call, type Endpoint } from './rpc.ts';

/** A plugin's capabilities, and its id for this node. They are saved with each volume. */
export const Traits = z.object({
  nodeId: z.string(),
  maxVolumes: z.number().optional(),
  attaches: z.boolean(),
  attachesReadOnly: z.boolean(),
  stages: z.boolean(),
  /** The plugin supports the modes single-node-single-writer and single-node-multi-writer. */
  countsWriters: z.boolean(),
});

export type Traits = z.infer<typeof Traits>;

async function capabilities(endpoint: Endpoint, method: CapabilityMethod): Promise<(string | number | undefined)[]> {
  const { capabilities = [] } = await call(endpoint, method, {});
  return capabilities.map(({ service, rpc }) => (service ?? rpc)?.type);
}

function services(endpoint: Endpoint): Endpoint[] {
  const { controller_socket: socket } = endpoint.config;
  return socket ? [endpoint, { ...endpoint, config: { ...endpoint.config, socket } }] : [endpoint];
}

/** Throws unless the plugin is ready, and its controller too if that has a socket of its own. */
export async function probe(endpoint: Endpoint): Promise<void> {
  for (const service of services(endpoint)) {
    const { ready } = await call(service, 'Probe', {});
    if (ready && !ready.value) throw new Error(`the CSI plugin ${endpoint.name} says that it is not ready`);
  }
}

async function checkName(endpoint: Endpoint): Promise<void> {
  for (const service of services(endpoint)) {
    const { name = '' } = await call(service, 'GetPluginInfo', {});
    if (name === endpoint.name) continue;
    throw new Error(
      `the CSI plugin at ${service.config.socket} is ${JSON.stringify(name.slice(0, 63))}, not ${endpoint.name}`,
    );
  }
}

/** Empty if the plugin has no controller, or if the config file says not to use the controller. */
async function controllerCapabilities(endpoint: Endpoint): ReturnType<typeof capabilities> {
  const hasController =
    endpoint.config.controller_socket !== undefined ||
    (await capabilities(endpoint, 'GetPluginCapabilities')).includes('CONTROLLER_SERVICE');
  if (!hasController || endpoint.config.attach === false) return [];
  return capabilities(endpoint, 'ControllerGetCapabilities').catch((error: unknown) => {
    // The node plugin of SeaweedFS advertises a controller that it lacks, and crashes on this call.
    const codes = endpoint.config.controller_socket ? ['UNIMPLEMENTED'] : ['UNIMPLEMENTED', 'UNAVAILABLE'];
    if (!(error instanceof CsiError && codes.includes(error.code))) throw error;
    // Carrying on would skip attaching, which is the only step that keeps a disk from being used by two nodes.
    throw new Error(
      `the CSI plugin ${endpoint.name} has a controller, but that doesn't answer on this socket; set its controller_socket, or "attach: false" if its volumes need no attaching`,
    );
  });
}

export async function askTraits(endpoint: Endpoint): Promise<Traits> {
  await checkName(endpoint);
  const controller = await controllerCapabilities(endpoint);
  const node = await capabilities(endpoint, 'NodeGetCapabilities');
  const { nodeId = '', maxVolumesPerNode = 0 } = await call(endpoint, 'NodeGetInfo', {});
  const attaches = controller.includes('PUBLISH_UNPUBLISH_VOLUME');
  // Without a node id, ControllerUnpublishVolume would detach the volume from every node.
  if (attaches && !nodeId) throw new Error(`the CSI plugin ${endpoint.name} gives this node no id`);
  return {
    nodeId,
    maxVolumes: maxVolumesPerNode > 0 ? Math.min(maxVolumesPerNode, Number.MAX_SAFE_INTEGER) : undefined,
    attaches,
    attachesReadOnly: controller.includes('PUBLISH_READONLY'),
    stages: node.includes('STAGE_UNSTAGE_VOLUME'),
    countsWriters:
      node.includes('SINGLE_NODE_MULTI_WRITER') && (!attaches || controller.includes('SINGLE_NODE_MULTI_WRITER')),
  };
}
