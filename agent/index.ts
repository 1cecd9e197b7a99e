import { randomUUID } from 'node:crypto';
import { hostname, uptime } from 'node:os';
import { systemClock } from '../shared/clock.ts';
import type { Finding } from '../shared/doctor.ts';
import { agentFolder } from '../shared/host/layout.ts';
import { lockFolder } from '../shared/host/lock.ts';
import type { Log } from '../shared/log.ts';
import { VERSION } from '../shared/version.ts';
import type { RunningAgent } from './agent.ts';
import type { ConfigFile, ConfigOptions } from './config/config-file.ts';
import type { Schedule } from './fingerprint/schedule.ts';
import type { SurveyedNode } from './fingerprint/survey.ts';
import { folderState } from './saved-state.ts';

export type { RunningAgent, SurveyedNode };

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

export async function hasJoined(dataDir: string): Promise<boolean> {
  const { readSaved } = await import('./identity/identity.ts');
  return (await readSaved(folderState(agentFolder(dataDir)))).identity !== undefined;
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
    const [{ runAgent }, { dialWebSocket, postJoin }, { dockerEngine }, { hostProbes, thisHost }, { hostFacilities }] =
      await Promise.all([
        import('./agent.ts'),
        import('./connection/network.ts'),
        import('./runtime/docker/docker-engine.ts'),
        import('./fingerprint/probes.ts'),
        import('./facilities/host.ts'),
      ]);
    const host = { folder, state: folderState(folder), clock: systemClock, log: options.log };
    const agent = await runAgent(options, {
      ...host,
      openFacilities: (membership) => hostFacilities({ ...host, config: () => config.current }, membership),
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
