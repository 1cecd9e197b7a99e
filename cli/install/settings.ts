// Turns the flags of `berth install ROLE` into a unit's settings, and checks them as the daemon would.
import { resolve } from 'node:path';
import { Command, type Option } from 'commander';
import { InputError, messageOf } from '../../shared/util/errors.ts';
import { type AgentFlags, addDaemonOptions, agentOptions, agentSettings, nodeOptions } from '../daemon/flags.ts';
import { type AllManagerFlags, allManagerOptions, readManagerFlags } from '../daemon/start-manager.ts';
import { shellWord } from '../output/text.ts';
import type { Role, Settings } from './unit.ts';

/**
 * The variables that a daemon reads besides its flags. They are copied into the unit, which inherits no environment.
 */
const COPIED_VARIABLES = [
  'DOCKER_HOST',
  'DOCKER_TLS_VERIFY',
  'DOCKER_CERT_PATH',
  'BERTH_CLUSTER_NETWORK',
  'NODE_EXTRA_CA_CERTS',
];
const PATH_VARIABLES = ['DOCKER_CERT_PATH', 'NODE_EXTRA_CA_CERTS'];

const OPTIONS: Record<Role, () => Option[]> = {
  up: () => [...allManagerOptions(), ...agentOptions()],
  manager: allManagerOptions,
  agent: nodeOptions,
};

function nameOf(word: string): string {
  return word.replace(/=.*/s, '');
}

/** Writes a flag as one word. Paths are made absolute, because a unit starts in `/`. */
function wordFor({ long, flags }: Option, text: string | undefined): string {
  if (text === undefined) return String(long);
  return `${long}=${/<(file|dir)>/.test(flags) ? resolve(text) : text}`;
}

/** Adds the daemon's options to the command. The returned function lists those that were set, except the join token. */
export function addRoleOptions(command: Command, role: Role): () => string[] {
  addDaemonOptions(command, OPTIONS[role]());
  const kept = command.options.filter((option) => option.name() !== 'join');
  // Record the text as typed, because commander keeps only the parsed value, which can't be written as a flag again.
  const typed = new Map<Option, string | undefined>();
  for (const option of kept)
    for (const event of ['option', 'optionEnv'])
      command.on(`${event}:${option.name()}`, (text?: string) => typed.set(option, text));
  return () =>
    [...typed].flatMap(([option, text]) => {
      const value: unknown = command.getOptionValue(option.attributeName());
      // Prefer a parsed value that is a string: `--swarm-api`, for one, has by then become an absolute path.
      return (Array.isArray(value) ? value : [typeof value === 'string' ? value : text]).map((each) =>
        wordFor(option, each),
      );
    });
}

function copiedVariables(env: NodeJS.ProcessEnv): Record<string, string> {
  const set = COPIED_VARIABLES.flatMap((name): [string, string][] => {
    const value = env[name];
    return value ? [[name, PATH_VARIABLES.includes(name) ? resolve(value) : value]] : [];
  });
  return Object.fromEntries(set);
}

/**
 * Combines what was given with the installed settings. An upgrade gives no flags, and that must not move a manager to
 * an empty store or an agent to another engine.
 */
export function mergeSettings(given: { flags: string[]; dataDir: string }, earlier: Settings | undefined): Settings {
  const flags = given.flags.length > 0 || !earlier ? given.flags : earlier.flags;
  const env = copiedVariables({ ...earlier?.env, ...process.env });
  if (/\p{Cc}/u.test(given.dataDir))
    throw new InputError("--data-dir: a unit can't name a path with a control character");
  if (/^\w+:\/\/[^/]*:[^/]*@/.test(env.DOCKER_HOST ?? ''))
    throw new InputError('DOCKER_HOST holds a password, and everybody can read a unit; use a socket or a key');
  return { flags, dataDir: given.dataDir, env };
}

/** Keeps only the flags that the role's daemon takes. */
export function flagsFor(role: Role, flags: string[]): string[] {
  const command = new Command();
  addDaemonOptions(command, OPTIONS[role]());
  return flags.filter((word) => command.options.some(({ long }) => long === nameOf(word)));
}

/** Warns that new `--label` flags have no effect on a node that has joined. Repeated ones are expected, and pass. */
export function labelWarnings(node: string, earlier: Settings | undefined, now: Settings): string[] {
  const added = now.flags.filter((word) => nameOf(word) === '--label' && !earlier?.flags.includes(word));
  if (added.length === 0) return [];
  const labels = added.map((word) => shellWord(word.slice('--label='.length))).join(' ');
  return [
    `--label counts only when a node first joins, which ${node} has; on the manager, run: berth node label ${node} ${labels}`,
  ];
}

/** The installed flags that the new settings lack, with their values, as they can be typed again. */
export function droppedFlags(earlier: Settings | undefined, now: Settings): string[] {
  const given = now.flags.map(nameOf);
  return (earlier?.flags ?? []).filter((word) => !given.includes(nameOf(word))).map(shellWord);
}

/** Parses a unit's flags as its daemon will. */
export function readFlags(role: Role, { flags }: Settings): AllManagerFlags & AgentFlags {
  const command = new Command().exitOverride().configureOutput({ writeErr: () => undefined });
  addDaemonOptions(command, OPTIONS[role]());
  try {
    return command.parse(flags, { from: 'user' }).opts();
  } catch (error) {
    throw new InputError(`the installed flags are no longer valid, so give all the flags again: ${messageOf(error)}`);
  }
}

/** Throws the InputError that the daemon would exit with at start-up. It changes nothing. */
export async function checkSettings(role: Role, settings: Settings, join: string | undefined): Promise<void> {
  const flags = readFlags(role, settings);
  if (role !== 'agent') {
    const { etcd, certificate } = await readManagerFlags({ ...flags, join });
    if (join !== undefined && !etcd) throw new InputError('a standby needs the --store etcd://… that the leader has');
    if (certificate) await (await import('../../manager/index.ts')).checkCertificate(certificate);
  }
  if (role !== 'manager') await (await import('../../agent/index.ts')).readHostOptions(agentSettings(flags));
}
