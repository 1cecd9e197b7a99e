// Plans a deploy with no manager, on nodes that a JSON file describes.

import { z } from 'zod';
import { NodeView, type Plan } from '../../../shared/api/schemas.ts';
import { Availability, Device, Fingerprint, NodeRole, Platform } from '../../../shared/model/node.ts';
import type { StackSpec } from '../../../shared/model/spec.ts';
import { InputError } from '../../../shared/util/errors.ts';
import { didYouMean } from '../../../shared/util/suggest.ts';
import { VERSION } from '../../../shared/util/version.ts';
import { MAX_NODES } from '../commands/nodes.ts';
import { setUpOffline } from '../network/set-up.ts';
import { EVERY_PATH } from '../scheduler/filters/device-paths.ts';
import type { Node } from '../state/records.ts';
import { State } from '../state/state.ts';
import { planStack } from './plan.ts';

/** The fingerprint that a described node has where the file says nothing. */
const TYPICAL = {
  cpus: 8,
  memoryBytes: 32 * 1024 ** 3,
  engineLabels: {},
  drivers: { docker: { detected: true, healthy: true }, runc: { detected: true, healthy: true } },
  networks: ['bridge'],
  plugins: {
    volume: ['local'],
    network: ['bridge', 'host', 'ipvlan', 'macvlan', 'null', 'overlay'],
    log: ['awslogs', 'fluentd', 'gcplogs', 'gelf', 'journald', 'json-file', 'local', 'splunk', 'syslog'],
  },
  devicePaths: [EVERY_PATH],
} satisfies Fingerprint;

/** Accepts numbers and booleans as text, since people write `"rack": 1`. */
const Text = z.union([z.string(), z.number(), z.boolean()], 'expected text').transform(String);
const Texts = z.record(z.string(), Text);

/** A node as `node ls --json` prints it. Only the name is required. */
const DescribedNode = z.object({
  name: Text,
  id: Text.optional(),
  hostname: Text.optional(),
  role: NodeRole.default('worker'),
  address: Text.default(''),
  agentVersion: Text.default(VERSION),
  status: z.enum(['ready', 'down']).default('ready'),
  availability: Availability.default('active'),
  datacenter: Text.nullish(),
  class: Text.nullish(),
  labels: Texts.default({}),
  network: z.object({ obstacle: z.string().nullish() }).optional(),
  fingerprint: Fingerprint.extend({
    platform: Platform.partial().optional(),
    attributes: Texts.optional(),
    engineLabels: Texts.optional(),
    drivers: z
      .record(z.string(), z.object({ detected: z.boolean().default(true), healthy: z.boolean().default(true) }))
      .optional(),
    csi: z
      .record(z.string(), z.object({ healthy: z.boolean().default(true), maxVolumes: z.int().optional() }))
      .optional(),
    devices: z
      .array(
        Device.extend({
          model: Text.default(''),
          id: Text,
          healthy: z.boolean().default(true),
          attributes: Texts.optional(),
        }),
      )
      .optional(),
  }).default({}),
});

function toNode({ fingerprint, network, ...described }: z.infer<typeof DescribedNode>): Node {
  const { name, id = name, hostname = name } = described;
  return {
    ...described,
    id,
    hostname,
    datacenter: described.datacenter ?? undefined,
    class: described.class ?? undefined,
    secretHash: id,
    engineLostAtMs: fingerprint.engine?.reachable === false ? 0 : undefined,
    fingerprint: {
      ...TYPICAL,
      ...fingerprint,
      platform: { os: 'linux', arch: 'amd64', ...fingerprint.platform },
      // The node's routes are left out, since the file doesn't say which cluster range they could clash with.
      clusterNetwork: { obstacle: network?.obstacle ?? fingerprint.clusterNetwork?.obstacle },
      plugins: { ...TYPICAL.plugins, ...fingerprint.plugins },
    },
  };
}

function stateOf(described: unknown): State {
  const parsed = z.array(DescribedNode, 'expected an array of nodes').max(MAX_NODES).safeParse(described);
  if (!parsed.success) {
    const [issue] = parsed.error.issues;
    throw new InputError(`${z.core.toDotPath(issue?.path ?? []) || 'the top level'}: ${issue?.message}`);
  }
  const state = new State();
  state.clusters.put({ id: 'offline', epoch: 0 });
  // Cloning gives all nodes one object shape, which the filters read several times faster.
  for (const [index, node] of structuredClone(parsed.data.map(toNode)).entries()) {
    if (state.nodesByName.has(node.name) || state.nodes.get(node.id)) {
      throw new InputError(`[${index}]: an earlier node has the same name or id as ${node.name}`);
    }
    state.nodes.put(node);
    state.setPresence(node.id, node.status === 'ready' ? 'heard' : 'silent');
  }
  setUpOffline(state);
  state.journal.length = 0;
  return state;
}

/** Warns of keys that are not read. A misspelt key would otherwise silently leave its default in place. */
function unknownKeys(nodes: { fingerprint?: object }[]): string[] {
  const warnings = new Map<string, string>();
  const check = (path: string, value: object, known: string[]): void => {
    for (const key of Object.keys(value)) {
      if (!known.includes(key) && !warnings.has(key))
        warnings.set(key, `the nodes file's ${path}.${key} is not read${didYouMean(key, known)}`);
    }
  };
  const [ofNode, ofFingerprint] = [Object.keys(NodeView.shape), Object.keys(Fingerprint.shape)];
  for (const [index, node] of nodes.entries()) {
    check(`[${index}]`, node, ofNode);
    check(`[${index}].fingerprint`, node.fingerprint ?? {}, ofFingerprint);
  }
  return [...warnings.values()];
}

/** Plans a stack on empty nodes. `nodes` is the file's parsed JSON, not yet validated. */
export function planOffline(stack: StackSpec, nodes: unknown): Plan {
  const state = stateOf(nodes);
  const plan = planStack(state, 0, stack);
  plan.warnings.push(...unknownKeys(nodes as object[]));
  const isMixed =
    new Set([...state.nodes.values()].map(({ fingerprint: { platform } }) => `${platform?.os}/${platform?.arch}`))
      .size > 1;
  const unasked = stack.services.filter(({ task }) => !task.container.platform && !task.placement.platforms);
  if (isMixed && unasked.length > 0) {
    plan.warnings.push(
      `no registry is asked offline, so no platform filters ${unasked.map(({ name }) => name).join(', ')}`,
    );
  }
  return plan;
}
