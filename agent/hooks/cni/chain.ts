// Runs the chain of plugins of a CNI network: ADD in order, and DEL in reverse.
import { z } from 'zod';
import { messageOf } from '../../../shared/util/errors.ts';
import type { Log } from '../../../shared/util/log.ts';
import { Network, type Plugin } from '../../config/cni-networks.ts';
import { EngineError } from '../../docker/engine.ts';
import { invoke } from './invoke.ts';

/** The versions of the CNI specification that Berth supports, newest first. */
const VERSIONS = ['1.1.0', '1.0.0', '0.4.0', '0.3.1', '0.3.0', '0.2.0', '0.1.0'];
const INTERFACE = 'eth0';
/**
 * How often a plugin's DEL is tried before it is skipped. Ten tries take about a minute and a half. With no namespace,
 * some plugins, such as `sbr`, can never succeed.
 */
const DELETE_TRIES = { withNamespace: 10, without: 5 };

const Json = z.record(z.string(), z.unknown());

/**
 * One namespace's attachment to a network. It is saved with all that DEL needs, so that it can be undone even if the
 * network's file changes or is deleted.
 */
export const Attachment = z.object({
  /** Its `cniVersion` is the version that `chooseVersion` picked. */
  network: Network,
  binDirs: z.array(z.string()),
  containerId: z.string(),
  netns: z.string(),
  args: z.string(),
  capabilityArgs: Json,
  /** How many plugins have completed ADD, counted from the first, and how many have completed DEL, from the last. */
  added: z.int(),
  deleted: z.int(),
  /** How often the next plugin's DEL has failed. */
  failedDeletes: z.int().optional(),
  /** The result of the last plugin that completed ADD. */
  result: Json.optional(),
});

export type Attachment = z.infer<typeof Attachment>;
type Save = (attachment: Attachment) => Promise<void>;
/** Records a DEL that is skipped. `type` is that of the plugin at `index` in the chain, or of its IPAM plugin. */
type Skip = (index: number, type: string) => Promise<void>;

/** Picks the newest version that the file allows. If it allows several, every plugin must support the one picked. */
export async function chooseVersion(
  { name, cniVersion, cniVersions = [], plugins }: Network,
  binDirs: string[],
): Promise<string> {
  const allowed = cniVersion || cniVersions.length > 0 ? [cniVersion, ...cniVersions] : ['0.1.0'];
  let usable = VERSIONS.filter((version) => allowed.includes(version));
  for (const { type } of usable.length > 1 ? plugins : []) {
    const answer = await invoke({ command: 'VERSION', type, binDirs, config: { name, cniVersion: usable[0] } });
    const spoken = answer?.supportedVersions;
    usable = usable.filter((version) => Array.isArray(spoken) && spoken.includes(version));
  }
  if (usable[0]) return usable[0];
  throw new EngineError(
    'refused',
    `the CNI network ${name} has no cniVersion that its plugins and Berth (${VERSIONS.at(-1)} to ${VERSIONS[0]}) speak`,
  );
}

function run(
  command: 'ADD' | 'DEL',
  attachment: Attachment,
  { capabilities, ...plugin }: Plugin,
  type = plugin.type,
): ReturnType<typeof invoke> {
  const { network, binDirs, containerId, netns, args, capabilityArgs, result } = attachment;
  const { name, cniVersion = '' } = network;
  const wanted = Object.entries(capabilityArgs).filter(([key, value]) => capabilities?.[key] && value !== undefined);
  const takesResult = command === 'ADD' || VERSIONS.indexOf(cniVersion) <= VERSIONS.indexOf('0.4.0');
  const config = {
    ...plugin,
    ...(wanted.length > 0 && { runtimeConfig: Object.fromEntries(wanted) }),
    name,
    cniVersion,
    prevResult: takesResult ? result : undefined,
  };
  const variables = { CNI_CONTAINERID: containerId, CNI_NETNS: netns, CNI_IFNAME: INTERFACE, CNI_ARGS: args };
  return invoke({ command, type, binDirs, config, variables });
}

/** Runs ADD for each plugin. The attachment is saved before the first plugin runs, and again after each one. */
export async function addAll(fresh: Attachment, save: Save): Promise<Attachment> {
  let attachment = fresh;
  await save(attachment);
  for (const plugin of fresh.network.plugins) {
    const result = await run('ADD', attachment, plugin);
    if (!result) throw new EngineError('refused', `the CNI plugin ${plugin.type} answered ADD with no result`);
    attachment = { ...attachment, result, added: attachment.added + 1 };
    await save(attachment);
  }
  return attachment;
}

/** Runs DEL for each plugin, resuming where an earlier attempt stopped. */
export async function deleteAll(attachment: Attachment, save: Save, skip: Skip, log: Log): Promise<void> {
  const { network, netns, added } = attachment;
  const left = [...network.plugins.entries()].toReversed().slice(attachment.deleted);
  const tries = netns ? DELETE_TRIES.withNamespace : DELETE_TRIES.without;
  let { failedDeletes = 0 } = attachment;
  for (const [index, plugin] of left) {
    const deleted = network.plugins.length - index;
    let mayHaveLeftAddress = !netns;
    let isHopeless = false;
    const giveUp = async (type: string, error: unknown): Promise<void> => {
      log.warn({}, messageOf(error));
      if (!isHopeless) await skip(index, type);
    };
    await run('DEL', attachment, plugin).catch(async (error: unknown) => {
      if (!(error instanceof EngineError)) throw error;
      mayHaveLeftAddress = true;
      // Ignore a refusal from a plugin that never completed ADD. One that can't read its config fails DEL in the same
      // way, and the task would never end.
      isHopeless = index >= added && error.kind === 'refused';
      if (isHopeless || ++failedDeletes >= tries) return giveUp(plugin.type, error);
      await save({ ...attachment, deleted: deleted - 1, failedDeletes });
      // The plugin's daemon may only be late, as after a reboot.
      throw new EngineError('transient', error.message);
    });
    // With no namespace, `host-device` returns before it has called its IPAM plugin. A second DEL does no harm.
    const ipam = plugin.ipam?.type;
    if (mayHaveLeftAddress && ipam)
      await run('DEL', attachment, plugin, ipam).catch((error: unknown) => giveUp(ipam, error));
    failedDeletes = 0;
    await save({ ...attachment, deleted, failedDeletes });
  }
}

/** Runs a DEL that was skipped. The namespace is gone by now. */
export async function deleteAgain(attachment: Attachment, index: number, type: string): Promise<undefined> {
  const plugin = attachment.network.plugins[index];
  if (plugin) await run('DEL', { ...attachment, netns: '' }, plugin, type);
}
