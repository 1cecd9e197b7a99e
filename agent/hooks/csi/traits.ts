import { z } from 'zod';
import { CONTROLLER_CAN, type Method, NODE_CAN, PLUGIN_CAN } from './messages.ts';
import { call, type Endpoint } from './rpc.ts';

/** What a plugin says of itself. */
export const Traits = z.object({
  nodeId: z.string(),
  maxVolumes: z.number().optional(),
  attaches: z.boolean(),
  attachesReadOnly: z.boolean(),
  stages: z.boolean(),
  /** It knows the modes single-node-single-writer and single-node-multi-writer. */
  countsWriters: z.boolean(),
});

export type Traits = z.infer<typeof Traits>;

async function capabilities(endpoint: Endpoint, method: Method): Promise<(number | undefined)[]> {
  return ((await call(endpoint, method)).capabilities ?? []).map(({ kind }) => kind?.type);
}

function services(endpoint: Endpoint): Endpoint[] {
  const { controller_socket: socket } = endpoint.config;
  return socket ? [endpoint, { ...endpoint, config: { ...endpoint.config, socket } }] : [endpoint];
}

/** Throws unless the plugin, and its controller if that has a socket of its own, is ready. */
export async function probe(endpoint: Endpoint): Promise<void> {
  for (const service of services(endpoint)) {
    const { ready } = await call(service, 'Probe');
    if (ready && !ready.value) throw new Error(`the CSI plugin ${endpoint.name} says that it is not ready`);
  }
}

export async function askTraits(endpoint: Endpoint): Promise<Traits> {
  for (const service of services(endpoint)) {
    const { name = '' } = await call(service, 'GetPluginInfo');
    if (name === endpoint.name) continue;
    throw new Error(
      `the CSI plugin at ${service.config.socket} is ${JSON.stringify(name.slice(0, 63))}, not ${endpoint.name}`,
    );
  }
  const hasController =
    endpoint.config.controller_socket !== undefined ||
    (await capabilities(endpoint, 'GetPluginCapabilities')).includes(PLUGIN_CAN.control);
  const isAsked = hasController && endpoint.config.attach !== false;
  const controller = isAsked
    ? await capabilities(endpoint, 'ControllerGetCapabilities').catch((error: Error & { code?: string }) => {
        if (error.code !== 'UNIMPLEMENTED') throw error;
        // Going on could leave out the one step that keeps a disk from two nodes.
        throw new Error(
          `the CSI plugin ${endpoint.name} has a controller, but not on this socket; set its controller_socket, or "attach: false" if its volumes need no attaching`,
        );
      })
    : [];
  const node = await capabilities(endpoint, 'NodeGetCapabilities');
  const { nodeId = '', maxVolumes = 0 } = await call(endpoint, 'NodeGetInfo');
  const attaches = controller.includes(CONTROLLER_CAN.attach);
  // ControllerUnpublishVolume with no node detaches the volume from every node.
  if (attaches && !nodeId) throw new Error(`the CSI plugin ${endpoint.name} gives this node no id`);
  return {
    nodeId,
    maxVolumes: maxVolumes > 0 ? Math.min(maxVolumes, Number.MAX_SAFE_INTEGER) : undefined,
    attaches,
    attachesReadOnly: controller.includes(CONTROLLER_CAN.attachReadOnly),
    stages: node.includes(NODE_CAN.stage),
    countsWriters:
      node.includes(NODE_CAN.countWriters) && (!attaches || controller.includes(CONTROLLER_CAN.countWriters)),
  };
}
