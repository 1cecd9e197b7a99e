// Writes the text of a systemd unit, and reads Berth's settings back from it.

import { DAEMONS, type DaemonName } from '../../shared/program/copies.ts';

export const ROLES = DAEMONS;
export type Role = DaemonName;

/** The settings stored in a unit. Every user can read a unit, so they must hold no secret. */
export interface Settings {
  /** The daemon's flags, each as one word: `--name=nas`. */
  flags: string[];
  dataDir: string;
  env: Record<string, string>;
}

const SETTINGS_MARK = '# Settings: ';
const DESCRIPTIONS: Record<Role, string> = { up: 'manager and agent', manager: 'manager', agent: 'agent' };

function baseName(role: Role): string {
  return role === 'up' ? 'berth' : `berth-${role}`;
}

export const unitName = (role: Role): string => `${baseName(role)}.service`;
export const unitFile = (role: Role): string => `/etc/systemd/system/${unitName(role)}`;
/** Holds the token for the moment that systemd takes to start the daemon. */
export const joinFile = (role: Role): string => `/run/${baseName(role)}.join`;
/** The daemon writes here that it is up. */
export const readyFile = (role: Role): string => `/run/${baseName(role)}.ready`;

/** The manager's proxy variables. One path is enough, because a machine has at most one manager unit. */
export const PROXY_FILE = '/etc/systemd/system/berth.proxy';

/** Quotes text as one word, escaping what systemd would read as a specifier, a quote or a line ending. */
function quoted(text: string): string {
  const escaped = text
    .replaceAll('%', '%%')
    .replace(/["\\]/g, '\\$&')
    .replace(/\p{Cc}/gu, (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`);
  return `"${escaped}"`;
}

/** The unit's text. `program` is the command line that starts `berth` itself. */
export function unitText(role: Role, settings: Settings, program: [string, ...string[]]): string {
  const { flags, dataDir, env } = settings;
  const [executable, ...before] = program;
  // `$` is doubled only in the arguments, because systemd expands variables nowhere else.
  const words = [...before, role, `--data-dir=${dataDir}`, ...flags].map((word) => quoted(word.split('$').join('$$')));
  const variables = Object.entries({ ...env, BERTH_READY_FILE: readyFile(role) });
  const files = role === 'agent' ? [joinFile(role)] : [PROXY_FILE, joinFile(role)];
  const needs = role === 'manager' ? 'network-online.target' : 'network-online.target docker.service';
  return `# Written by "berth install ${role}", which replaces it. For changes of your own: systemctl edit ${baseName(role)}
${SETTINGS_MARK}${JSON.stringify(settings)}

[Unit]
Description=Berth ${DESCRIPTIONS[role]}
Wants=${needs}
After=${needs}
RequiresMountsFor=${quoted(dataDir)}
StartLimitIntervalSec=0

[Service]
Type=exec
ExecStart=${[quoted(executable), ...words].join(' ')}
${variables.map(([name, value]) => `Environment=${quoted(`${name}=${value}`)}`).join('\n')}
${files.map((file) => `EnvironmentFile=-${file}`).join('\n')}
SyslogIdentifier=${baseName(role)}
Restart=always
RestartSec=2
# Wrong settings, or a node that was removed from its cluster: another start would end the same way.
RestartPreventExitStatus=2
# A CNI plugin that is half-way through its work finishes it. Containers are Docker's processes, not this unit's.
KillMode=process

[Install]
WantedBy=multi-user.target
`;
}

/** The settings in a unit's text, or undefined if `berth install` didn't write it. */
export function settingsIn(text: string): Settings | undefined {
  const line = text.split('\n').find((each) => each.startsWith(SETTINGS_MARK));
  try {
    const { flags, dataDir, env } = JSON.parse(line?.slice(SETTINGS_MARK.length) ?? '');
    const isWhole =
      Array.isArray(flags) && [dataDir, ...flags, ...Object.values(env)].every((each) => typeof each === 'string');
    return isWhole ? { flags, dataDir, env } : undefined;
  } catch {
    return undefined;
  }
}
