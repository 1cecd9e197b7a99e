import { randomUUID } from 'node:crypto';
import { hostname, uptime } from 'node:os';
import type { Finding } from '../shared/protocol/doctor.ts';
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
import { folderState } from './util/saved-state.ts';

export type { RunningAgent, RunningContainer, SurveyedNode };

export interface HostOptions extends ConfigOptions {
  /** A cron pattern. */
  probeSchedule?: string | undefined;
}

export interface AgentOptions extends HostOptions {
  dataDir: string;
  /** An agent token. Needed at the first start only. */
  join?: string | undefined;
  /** Left out: the name that the node joined with, or else the host's. */
  name?: string | undefined;
  /** They count at the first join only. */
  labels: Record<string, string>;
  /** Left out: the local address of the connection to the manager. */
  advertise?: string | undefined;
  /** Tried before the saved list. */
  managers?: string[] | undefined;
  log: Log;
}

/** Undefined until the node has joined. */
export async function joinedName(dataDir: string): Promise<string | undefined> {
  const { readSaved } = await import('./identity/identity.ts');
  return (await readSaved(folderState(agentFolder(dataDir)))).identity?.name;
}

export async function hasJoined(dataDir: string): Promise<boolean> {
  return (await joinedName(dataDir)) !== undefined;
}

/** Throws InputError if the token, the name or the labels don't fit what is saved. It changes nothing. */
export async function checkEnrolment(
  options: Pick<AgentOptions, 'dataDir' | 'name' | 'labels' | 'join'>,
): Promise<void> {
  const { checkJoin } = await import('./identity/join.ts');
  const parts = { state: folderState(agentFolder(options.dataDir)), hostname: hostname() };
  await checkJoin(options, parts);
}

/** What `clearHost` would stop. Rejects if the engine doesn't answer. */
export async function listRunning(dataDir: string): Promise<RunningContainer[]> {
  const [{ DockerClient }, { runningContainers }, { readSaved }] = await Promise.all([
    import('./docker/client.ts'),
    import('./docker/own-containers.ts'),
    import('./identity/identity.ts'),
  ]);
  const { identity } = await readSaved(folderState(agentFolder(dataDir)));
  if (!identity) return [];
  const api = new DockerClient({}, systemClock, new AbortController().signal);
  await api.negotiateVersion();
  return runningContainers(api, { clusterId: identity.clusterId, nodeName: identity.name });
}

/** Takes back what the node put on this host, as after its removal from the cluster, with no manager. Its agent is stopped. */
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
  // Forgetting its identity is an agent's last step.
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

/** What an agent with these options would find here. It needs no cluster, no engine and no data folder. */
export async function surveyHost(options: ConfigOptions, warn: (message: string) => void): Promise<SurveyedNode> {
  const [{ ConfigFile }, { survey }] = await Promise.all([
    import('./config/config-file.ts'),
    import('./fingerprint/survey.ts'),
  ]);
  return survey(await ConfigFile.open(options), warn);
}

/** Whether this host is fit to be a node. It needs no cluster. */
export async function examineThisHost(): Promise<Finding[]> {
  return (await import('./doctor/host.ts')).examineHost(new AbortController().signal);
}

/** Rejects on wrong options or a folder that is in use. It doesn't wait for a manager: a refused join is `failed`. */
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
      openTaskHooks: (membership) => hostTaskHooks({ ...host, config: () => config.current }, membership),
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
