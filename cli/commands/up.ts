import { existsSync } from 'node:fs';
import { join } from 'node:path';
import type { Command } from 'commander';
import { decodeToken } from '../../shared/api/token.ts';
import { parseAddress } from '../../shared/util/address.ts';
import { systemClock } from '../../shared/util/clock.ts';
import { managerFolder } from '../../shared/util/data-dir.ts';
import { InputError, messageOf } from '../../shared/util/errors.ts';
import { pause } from '../../shared/util/wait.ts';
import { Cluster } from '../client/cluster.ts';
import type { Context, Session } from '../context.ts';
import { type AgentFlags, addDaemonOptions, agentOptions, agentSettings, readJoinToken } from '../daemon/flags.ts';
import { type Daemon, runDaemon } from '../daemon/lifetime.ts';
import { describeReady, howToJoin, writeReadyFile } from '../daemon/ready.ts';
import { type AllManagerFlags, allManagerOptions, readManagerFlags, runManager } from '../daemon/start-manager.ts';
import { deployStack, type FileFlags, fileOptions, readStack, STACK_ARGUMENT } from '../deploy/stack.ts';
import { examples, timeoutOption, type WaitFlags } from '../flags.ts';
import { ownToken } from '../install/own-token.ts';
import { endpointLines } from '../output/endpoints.ts';

type UpFlags = AllManagerFlags & AgentFlags & FileFlags & WaitFlags;
type ReadStack = Awaited<ReturnType<typeof readStack>>;

const ENGINE_POLL_MS = 250;

/**
 * Waits until the node can reach Docker, or the cluster is closed. There is no deadline: Docker may be started later.
 */
async function engineIsReady({ api, output }: Session, name: string): Promise<void> {
  for (;;) {
    const { status, connected, fingerprint } = await api.call('GET /v1/nodes/:name', { params: { name } });
    const { reachable, error } = fingerprint.engine ?? {};
    if (status === 'ready' && connected && reachable) return;
    if (reachable === false) output.warn([`the deploy is waiting for Docker: ${error ?? 'it does not answer'}`]);
    await pause(systemClock, ENGINE_POLL_MS);
  }
}

async function deployWhenReady(session: Session, node: string, file: ReadStack, flags: WaitFlags): Promise<void> {
  await engineIsReady(session, node);
  const result = await deployStack(session, file, { timeout: flags.timeout, plain: true });
  await session.output.item(result, () =>
    result.error === null ? [`Deployed ${result.stack}.`, ...endpointLines(result.endpoints)] : [],
  );
  if (result.error !== null) throw new Error(result.error);
}

/** `berth up` on another cluster's node would make a second cluster here, which its own agent then refuses. */
async function checkIsNoWorker(
  dataDir: string,
  joined: { node: string; managers: string[] } | undefined,
  isOnEtcd: boolean,
): Promise<void> {
  if (!joined || isOnEtcd || existsSync(join(managerFolder(dataDir), 'ca.crt'))) return;
  throw new InputError(
    `this machine is the node ${joined.node} of the cluster at ${joined.managers[0]}, and "berth up" would start another; nothing was changed. ` +
      'Run "berth agent" here, and "berth deploy" for a Compose file. To leave that cluster, run "berth uninstall"',
  );
}

async function up(daemon: Daemon, { dataDir, output }: Context, flags: UpFlags, stack?: string): Promise<void> {
  const forManager = await readManagerFlags({ ...flags, join: await readJoinToken(flags.join) });
  const forAgent = agentSettings(flags);
  if (stack !== undefined && !flags.file) throw new InputError(`give the Compose file for ${stack} with -f`);
  const file = flags.file && (await daemon.until(readStack(output, stack, flags)));
  const log = (await import('../daemon/log.ts')).createLog(output, flags.logLevel);
  const { hasJoined, readHostOptions, savedManagers, startAgent } = await import('../../agent/index.ts');
  // Check the agent's config first, so that a bad file doesn't leave a new cluster behind.
  await readHostOptions(forAgent);

  if (forManager.join === undefined)
    await checkIsNoWorker(dataDir, await savedManagers(dataDir), forManager.etcd !== undefined);
  const selfUpgrade = new (await import('../daemon/self-upgrade.ts')).DaemonUpgrade('up', daemon, dataDir, log);
  const manager = await runManager(daemon, { dataDir, ...forManager, selfUpgrade, log });
  // Use this manager's own token. BERTH_TOKEN may belong to another cluster.
  const credential = decodeToken(manager.localToken);
  const cluster = new Cluster(async () => credential);
  const { api } = cluster;
  daemon.onStop(async () => cluster.close());

  const isOneOfSeveral = forManager.etcd !== undefined;
  const own = (await hasJoined(dataDir)) ? undefined : await ownToken(cluster, forAgent.name, isOneOfSeveral);
  let node: string;
  try {
    const agent = await daemon.until(
      startAgent({
        dataDir,
        ...forAgent,
        join: own?.token,
        advertise: manager.addresses[0] && parseAddress(manager.addresses[0]).host,
        managers: [...credential.managers, ...forAgent.managers],
        selfUpgrade,
        log,
      }),
    );
    daemon.onStop(() => agent.stop());
    daemon.failOn(agent.failed);
    await daemon.until(agent.connected);
    node = agent.name;
  } finally {
    if (own) await api.call('DELETE /v1/tokens/:name', { params: { name: own.id } });
  }

  const ready = { managers: manager.addresses, node };
  await writeReadyFile(ready);
  selfUpgrade.noteUp();
  const hint = await daemon.until(howToJoin(output, dataDir, { inForeground: true }));
  await output.item(ready, () => [describeReady(ready), ...hint]);
  if (file) {
    daemon.onStop(async () => cluster.close());
    deployWhenReady({ api, output }, node, file, flags).catch((error: unknown) => {
      if (!daemon.ending) output.printStderr(`error: ${messageOf(error)}\nBerth keeps running.`);
    });
  }
  await daemon.until(new Promise<never>(() => {}));
}

export function addUp(program: Command, context: Context): void {
  const command = program
    .command('up')
    .description(
      'Run a manager and an agent in the foreground\n\nThis is a whole cluster on one machine, which others can join. With -f, it also deploys a Compose file. To have it start at boot, use `berth install up`.',
    )
    .argument('[stack]', STACK_ARGUMENT)
    .addHelpText('after', examples('berth up', 'berth up -f compose.yaml', 'berth up --name nas --label disk=hdd'))
    .action(async (stack: string | undefined, flags: UpFlags) => {
      await (await import('../daemon/launch.ts')).launch('up', context);
      await runDaemon((daemon) => up(daemon, context, flags, stack), 'up');
    });
  addDaemonOptions(command, [...fileOptions(), timeoutOption(), ...allManagerOptions(), ...agentOptions()]);
}
