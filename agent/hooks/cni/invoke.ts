import { execFile } from 'node:child_process';
import { readdir, readFile } from 'node:fs/promises';
import { z } from 'zod';
import { formatDuration } from '../../../shared/util/quantity.ts';
import { findPlugin } from '../../config/cni-networks.ts';
import { EngineError } from '../../docker/engine.ts';
import { inheritedEnv } from '../../util/child-env.ts';
import { HostFiles } from '../../util/host-files.ts';

export const PLUGIN_TIMEOUT_MS = 120_000;
const MAX_MESSAGE_LENGTH = 600;
const TRY_AGAIN_LATER = 11;

const Failure = z.object({ code: z.number().optional(), msg: z.string(), details: z.string().optional() });

export interface Invocation {
  command: 'ADD' | 'DEL' | 'VERSION';
  type: string;
  binDirs: string[];
  config: { name: string; [key: string]: unknown };
  variables?: Record<string, string>;
}

function parse(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/** Runs one plugin, and returns the JSON object that it printed, if any. */
export async function invoke({
  command,
  type,
  binDirs,
  config,
  variables,
}: Invocation): Promise<Record<string, unknown> | undefined> {
  const failed = (cause: string, isTransient = false): EngineError =>
    new EngineError(
      isTransient ? 'transient' : 'refused',
      `the CNI plugin ${type} failed ${command} on ${config.name}: ${cause
        .replace(/[\s\p{Cc}]+/gu, ' ')
        .trim()
        .slice(0, MAX_MESSAGE_LENGTH)}`,
    );
  const path = await findPlugin(new HostFiles('/'), type, binDirs);
  if (!path) throw failed(`it is in none of ${binDirs.join(', ')}`);
  const env = { ...inheritedEnv(), ...variables, CNI_COMMAND: command, CNI_PATH: binDirs.join(':') };
  return new Promise((resolve, reject) => {
    const child = execFile(
      path,
      { env, timeout: PLUGIN_TIMEOUT_MS, killSignal: 'SIGKILL' },
      (error, stdout, stderr) => {
        if (!error) return resolve(z.record(z.string(), z.unknown()).safeParse(parse(stdout)).data);
        if (error.killed) return reject(failed(`no answer within ${formatDuration(PLUGIN_TIMEOUT_MS)}`, true));
        const failure = Failure.safeParse(parse(stdout)).data;
        if (failure)
          return reject(
            failed([failure.msg, failure.details].filter(Boolean).join('; '), failure.code === TRY_AGAIN_LATER),
          );
        reject(failed(stderr.trim() || `it ended with ${error.signal ?? error.code}`, Boolean(error.signal)));
      },
    );
    // A plugin that fails early doesn't read its input, so a write error is ignored.
    child.stdin?.on('error', () => undefined).end(JSON.stringify(config));
  });
}

/**
 * Whether a plugin is running for this container. A plugin outlives the agent that started it, and could allocate an
 * address after the next agent's DEL has found none.
 */
export async function isAnyRunning(containerId: string): Promise<boolean> {
  for (const pid of (await readdir('/proc')).filter((name) => /^\d+$/.test(name))) {
    const variables = await readFile(`/proc/${pid}/environ`, 'latin1').catch(() => '');
    if (variables.split('\0').includes(`CNI_CONTAINERID=${containerId}`)) return true;
  }
  return false;
}
