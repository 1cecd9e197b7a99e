// The agent's entry points for the CLI. Each imports what it needs late, so that a command loads no more than it uses.

import { randomUUID } from 'node:crypto';
import { hostname, uptime } from 'node:os';
import type { Finding } from '../shared/protocol/doctor.ts';
import type { SelfUpgrade } from '../shared/protocol/upgrade.ts';
import { systemClock } from '../shared/util/clock.ts';
import { agentFolder } from '../shared/util/data-dir.ts';
import { lockFolder } from '../shared/util/lock.ts';
import type { Log } from '../shared/util/log.ts';
import { formatDuration } from '../shared/util/quantity.ts';
import { VERSION } from '../shared/util/version.ts';
import type { RunningAgent } from './agent.ts';
import type { ConfigFile, ConfigOptions } from './config/config-file.ts';
import type { RunningContainer } from './docker/own-containers.ts';
import type { Schedule } from './fingerprint/schedule.ts';
import type { SurveyedNode } from './fingerprint/survey.ts';
import type { StandbyCopy } from './hooks/volumes/staging/standby-copies.ts';
import { folderState } from './util/saved-state.ts';

export type { RunningAgent, RunningContainer, SurveyedNode };

export interface HostOptions extends ConfigOptions {
  /** When to probe the host again, as a cron pattern. */
  probeSchedule?: string | undefined;
}

export interface AgentOptions extends HostOptions {
  dataDir: string;
  /** An agent token. Needed at the first start only. */
  join?: string | undefined;
  /** The default is the name that the node joined with, or else the host's name. */
  name?: string | undefined;
  /** Used at the first join only. */
  labels: Record<string, string>;
  /** The default is the local address of the connection to the manager. */
  advertise?: string | undefined;
  /** Managers' addresses to try before the saved ones. */
  managers?: string[] | undefined;
  /** Left out: `berth upgrade` can't replace this agent. */
  selfUpgrade?: SelfUpgrade | undefined;
  log: Log;
}

/** The node's name, or undefined if it has not joined. */
export async function joinedName(dataDir: string): Promise<string | undefined> {
  const { readSaved } = await import('./identity/identity.ts');
  return (await readSaved(folderState(agentFolder(dataDir)))).identity?.name;
}

export async function hasJoined(dataDir: string): Promise<boolean> {
  return (await joinedName(dataDir)) !== undefined;
}

/** Where the node's agent dials its managers, or undefined if the node is in no cluster. */
export async function savedManagers(
  dataDir: string,
): Promise<{ node: string; managers: string[]; caHash: string } | undefined> {
  const { readSaved } = await import('./identity/identity.ts');
  const { identity } = await readSaved(folderState(agentFolder(dataDir)));
  if (!identity || identity.removed) return undefined;
  return { node: identity.name, managers: identity.managers, caHash: identity.caHash };
}

/** Throws InputError if the token, the name or the labels don't fit what is saved. It changes nothing. */
export async function checkEnrolment(
  options: Pick<AgentOptions, 'dataDir' | 'name' | 'labels' | 'join'>,
): Promise<void> {
  const { checkJoin } = await import('./identity/join.ts');
  const parts = { state: folderState(agentFolder(options.dataDir)), hostname: hostname() };
  await checkJoin(options, parts);
}

/** The containers that `clearHost` would stop, and the copies that it would leave. Rejects if the engine doesn't answer. */
export async function listOnEngine(
  dataDir: string,
): Promise<{ running: RunningContainer[]; copies: (StandbyCopy & { description: string })[] }> {
  const [{ describeStandbyCopy, standbyCopies }, { DockerClient }, { runningContainers }, { readSaved }] =
    await Promise.all([
      import('./hooks/volumes/staging/standby-copies.ts'),
      import('./docker/client.ts'),
      import('./docker/own-containers.ts'),
      import('./identity/identity.ts'),
    ]);
  const { identity } = await readSaved(folderState(agentFolder(dataDir)));
  if (!identity) return { running: [], copies: [] };
  const api = new DockerClient({}, systemClock, new AbortController().signal);
  await api.negotiateVersion();
  const owner = { clusterId: identity.clusterId, nodeName: identity.name };
  const copies = (await standbyCopies(api, owner)).map((copy) => ({ ...copy, description: describeStandbyCopy(copy) }));
  return { running: await runningContainers(api, owner), copies };
}

/**
 * Removes everything that the node put on this host, as if it had been removed from the cluster, but without a manager.
 * The node's agent must not be running.
 */
export async function clearHost(
  options: Pick<AgentOptions, 'dataDir' | 'config' | 'log'>,
  timeoutMs: number,
): Promise<void> {
  const { IdentityFile, readSaved } = await import('./identity/identity.ts');
  const folder = agentFolder(options.dataDir);
  const state = folderState(folder);
  const unlock = await lockFolder(folder, 'agent');
  try {
    const { identity } = await readSaved(state);
    if (!identity) return;
    await new IdentityFile(state, identity).update({ removed: 'Berth was uninstalled from this node' });
  } finally {
    await unlock();
  }
  const agent = await startAgent({ ...options, labels: {} });
  const ended = await new Promise<Error>((resolve) => {
    const late = new Error(`the node is not clear after ${formatDuration(timeoutMs)}`);
    const cancel = systemClock.after(timeoutMs, () => resolve(late));
    void agent.failed.then(resolve).then(cancel);
  });
  await agent.stop();
  // A removed agent deletes its identity last, so the host is clear only if that has gone.
  if (await hasJoined(options.dataDir)) throw ended;
}

/** Throws InputError if the config file or an option is wrong. It changes nothing. */
export async function readHostOptions(options: HostOptions): Promise<{ config: ConfigFile; schedule: Schedule }> {
  const [{ ConfigFile }, { cronSchedule }] = await Promise.all([
    import('./config/config-file.ts'),
    import('./fingerprint/schedule.ts'),
  ]);
  return { config: await ConfigFile.open(options), schedule: cronSchedule(options.probeSchedule) };
}

/** The node that an agent with these options would report. This needs no cluster, engine or data directory. */
export async function surveyHost(options: ConfigOptions, warn: (message: string) => void): Promise<SurveyedNode> {
  const [{ ConfigFile }, { survey }] = await Promise.all([
    import('./config/config-file.ts'),
    import('./fingerprint/survey.ts'),
  ]);
  return survey(await ConfigFile.open(options), warn);
}

/** The doctor's findings on whether this host is fit to be a node. This needs no cluster. */
export async function examineThisHost(dataDir: string): Promise<Finding[]> {
  return (await import('./doctor/host.ts')).examineHost(new AbortController().signal, dataDir);
}

/** The doctor's findings on the firewall of a machine that runs a manager and no agent. */
export async function examineManagerFirewall(dataDir: string): Promise<Finding[]> {
  return (await import('./doctor/firewall/index.ts')).firewallFindings(dataDir, false);
}

/**
 * Starts an agent. Rejects if the options are wrong or another agent uses the folder. It doesn't wait for a manager, so
 * a refused join is reported through `failed`.
 */
export async function startAgent(options: AgentOptions): Promise<RunningAgent> {
  const { config, schedule } = await readHostOptions(options);
  const folder = agentFolder(options.dataDir);
  const unlock = await lockFolder(folder, 'agent');
  try {
    const [{ runAgent }, { dialWebSocket, postJoin }, { dockerEngine }, { hostProbes, thisHost }, { hostTaskHooks }] =
      await Promise.all([
        import('./agent.ts'),
        import('./connection/network.ts'),
        import('./docker/docker-engine.ts'),
        import('./fingerprint/probes.ts'),
        import('./host-hooks.ts'),
      ]);
    const host = { folder, state: folderState(folder), clock: systemClock, log: options.log };
    const agent = await runAgent(options, {
      ...host,
      openTaskHooks: (membership) =>
        hostTaskHooks(
          { ...host, config: () => config.current, configFault: () => config.fault, selfUpgrade: options.selfUpgrade },
          membership,
        ),
      uptimeMs: () => uptime() * 1000,
      hostname: hostname(),
      engine: dockerEngine(systemClock),
      dial: dialWebSocket,
      postJoin,
      probes: hostProbes(thisHost(), () => config.current),
      config,
      schedule,
      random: Math.random,
      instance: randomUUID(),
      version: VERSION,
    });
    let stopped: Promise<void> | undefined;
    const stop = (): Promise<void> => (stopped ??= agent.stop().then(unlock));
    return {
      get name() {
        return agent.name;
      },
      connected: agent.connected,
      failed: agent.failed.then((error) => stop().then(() => error)),
      stop,
    };
  } catch (error) {
    await unlock();
    throw error;
  }
}
