// The flags of the manager and the agent, and how they become the daemons' settings.
import { isIPv4, isIPv6 } from 'node:net';
import { resolve } from 'node:path';
import { type Command, Option } from 'commander';
import { SWARM_SOCKET } from '../../shared/model/swarm-socket.ts';
import { type Address, DEFAULT_PORT, formatAddress, parseAddress } from '../../shared/util/address.ts';
import { InputError, messageOf } from '../../shared/util/errors.ts';
import { readToken } from '../client/credential.ts';
import { durationOfAtLeast, nonEmpty, parsedBy, repeatable, splitPair } from '../flags.ts';

export interface ManagerFlags {
  listen: Address;
  advertise?: string[];
  nodeTimeout?: number;
  imageLookup?: 'on' | 'off';
  updateCheck?: string;
  networkRange?: string;
  networkNodePrefix?: number;
  networkPort?: number;
  networkEncryption?: 'on' | 'off';
  swarmApi?: string;
  logLevel: string;
}

export interface HostFlags {
  config?: string | undefined;
  reservedMemory?: string | undefined;
  reservedCpus?: string | undefined;
}

export interface AgentFlags extends HostFlags {
  probeSchedule?: string;
  name?: string;
  label?: string[];
  manager?: string[];
  logLevel: string;
}

export interface ManagerSettings {
  listen: Address;
  advertise: string[];
  nodeTimeoutMs: number | undefined;
  lookUpImages: boolean;
  updateCheckMinute: number | undefined;
  network: {
    range: string | undefined;
    nodePrefix: number | undefined;
    port: number | undefined;
    encryption: 'on' | 'off' | undefined;
  };
  swarmSocket: string | undefined;
}

export interface AgentSettings extends HostFlags {
  probeSchedule: string | undefined;
  name: string | undefined;
  labels: Record<string, string>;
  managers: string[];
}

/**
 * The kernel allows a socket's path 107 bytes, and Berth needs some for the real socket in a folder beside this path.
 */
const MAX_SOCKET_PATH_BYTES = 90;

/** Splits BERTH_LABEL. A label's value may contain commas, so only a comma before the next `KEY=` separates. */
const BETWEEN_LABELS = /,\s*(?=[^\s,=]+=)/;

export function managerOptions(): Option[] {
  return [
    new Option('--listen <host:port>', 'the address that the manager listens on; with no host, every interface')
      .default({ host: '', port: DEFAULT_PORT }, `:${DEFAULT_PORT}`)
      .argParser(parsedBy(readListenAddress)),
    repeatable(
      '--advertise <host:port>',
      "an address at which others reach the manager, put in tokens (default: this machine's addresses)",
    ),
    new Option(
      '--node-timeout <duration>',
      'how long a node may be silent before its tasks move, at least 2s (default: 6.5s)',
    ).argParser(durationOfAtLeast('2s')),
    new Option('--image-lookup <on|off>', 'whether a deploy looks images up in their registries')
      .choices(['on', 'off'])
      .default('on'),
    new Option(
      '--update-check <time|off>',
      "when to check for newer images each day, in this machine's time zone (default: 04:00)",
    ),
    new Option(
      '--network-range <cidr>',
      'the address range of the cluster network; remembered once set (default: 10.212.0.0/14)',
    ).argParser(parsedBy(readRange)),
    new Option(
      '--network-node-prefix <bits>',
      "the prefix length of each node's subnet; remembered once set (default: 24, for 250 tasks)",
    ).argParser(parsedBy(wholeNumber(16, 28))),
    new Option(
      '--network-port <port>',
      'the UDP port of the tunnel between nodes; remembered once set (default: 7373)',
    ).argParser(parsedBy(wholeNumber(1, 65_535))),
    new Option(
      '--network-encryption <on|off>',
      'whether traffic between nodes is encrypted; remembered once set (default: on)',
    ).choices(['on', 'off']),
    new Option('--swarm-api <path|off>', "the socket for tools that read Swarm's API, such as Traefik")
      .default(SWARM_SOCKET)
      .argParser(parsedBy(readSocketPath)),
  ];
}

/** The flags that describe this machine, which `berth fingerprint` takes too. */
export function hostOptions(): Option[] {
  return [
    new Option('--config <file>', "the agent's config file: labels, host volumes, devices and more").argParser(
      nonEmpty,
    ),
    new Option('--reserved-memory <size>', 'memory to keep back for the host (default: a tenth, from 64MiB to 1GiB)'),
    new Option('--reserved-cpus <number>', 'CPUs to keep back for the host (default: 0)'),
  ];
}

/** Lets an environment variable set the option: BERTH_NODE_TIMEOUT for `--node-timeout`. */
export function withVariable(option: Option): Option {
  return option.env(`BERTH_${option.name().toUpperCase().replaceAll('-', '_')}`);
}

export function agentOptions(): Option[] {
  return [
    new Option('--name <name>', "the node's name, used when it first joins (default: the hostname)").argParser(
      nonEmpty,
    ),
    repeatable('--label <key=value>', 'a label for the node, set when it first joins'),
    repeatable('--manager <host:port>', "a manager's address, to try before those that the agent knows"),
    ...hostOptions(),
    new Option(
      '--probe-schedule <cron>',
      'when to re-check the hardware and software (default: every minute, and cheap checks every 10s)',
    ),
  ];
}

/** Adds the options and `--log-level` to a daemon's command, each with its environment variable. */
export function addDaemonOptions(command: Command, options: Option[]): void {
  const logLevel = new Option('--log-level <level>', 'the lowest level to log')
    .choices(['debug', 'info', 'warn', 'error'])
    .default('info');
  for (const option of [...options, logLevel]) command.addOption(withVariable(option));
  // A variable can't be repeated as a flag can, so it holds a comma-separated list.
  command.hook('preAction', () => {
    for (const [key, value] of Object.entries(command.opts())) {
      if (!Array.isArray(value) || command.getOptionValueSource(key) !== 'env') continue;
      const items = String(value[0]).split(key === 'label' ? BETWEEN_LABELS : ',');
      command.setOptionValue(key, items.map((item) => item.trim()).filter(Boolean));
    }
  });
}

/** Reads a bare number as a port. Otherwise 7000 would be taken for the host 0.0.27.88. */
function readListenAddress(text: string): Address {
  return parseAddress(/^\d+$/.test(text) ? `:${text}` : text);
}

function readSocketPath(text: string): string {
  if (text === 'off') return text;
  const path = resolve(text.replace(/^unix:\/\//, ''));
  if (text.trim() === '' || text.endsWith('/') || /^(?!unix:)\w+:\/\//.test(text))
    throw new InputError(`write the path of a socket, such as ${SWARM_SOCKET}, or off`);
  if (Buffer.byteLength(path) > MAX_SOCKET_PATH_BYTES)
    throw new InputError(`a socket's whole path is at most ${MAX_SOCKET_PATH_BYTES} bytes`);
  return path;
}

function readRange(text: string): string {
  const [, address = ''] = /^(.*)\/(?:[12]?\d|3[0-2])$/.exec(text) ?? [];
  if (!isIPv4(address)) throw new InputError('write an IPv4 range such as 10.212.0.0/14');
  return text;
}

function wholeNumber(least: number, most: number): (text: string) => number {
  return (text) => {
    const value = /^\d+$/.test(text) ? Number(text) : 0;
    if (value < least || value > most) throw new InputError(`write a whole number from ${least} to ${most}`);
    return value;
  };
}

function isDialable(host: string): boolean {
  return !/^(\d*|0\.0\.0\.0|::)$/.test(host);
}

function readHost(text: string): string {
  const { host } = parseAddress(text);
  const hasPort = !isIPv6(text) && /:\d+$/.test(text);
  if (hasPort || !isDialable(host))
    throw new InputError("write one of this machine's addresses or names, with no port");
  return host;
}

function readAddresses(flag: string, texts: string[] | undefined, defaultPort: number): string[] {
  return (texts ?? []).map((text) => {
    try {
      const address = parseAddress(text, defaultPort);
      if (isDialable(address.host)) return formatAddress(address);
    } catch (error) {
      throw new InputError(`${flag}: ${messageOf(error)}`);
    }
    throw new InputError(`${flag}: "${text}" names no host that can be connected to; write HOST:PORT`);
  });
}

function minuteOfDay(text: string): number | undefined {
  if (text === 'off') return undefined;
  const [, hours, minutes] = /^([01]?\d|2[0-3]):([0-5]\d)$/.exec(text) ?? [];
  if (!hours) throw new InputError(`--update-check: "${text}" is not a time of day; write one such as 04:00, or off`);
  return Number(hours) * 60 + Number(minutes);
}

export function managerSettings(flags: ManagerFlags): ManagerSettings {
  const { listen, advertise, nodeTimeout, imageLookup } = flags;
  return {
    listen,
    advertise: readAddresses('--advertise', advertise, listen.port),
    nodeTimeoutMs: nodeTimeout,
    lookUpImages: imageLookup !== 'off',
    updateCheckMinute: minuteOfDay(flags.updateCheck ?? '04:00'),
    network: {
      range: flags.networkRange,
      nodePrefix: flags.networkNodePrefix,
      port: flags.networkPort,
      encryption: flags.networkEncryption,
    },
    swarmSocket: flags.swarmApi === 'off' ? undefined : flags.swarmApi,
  };
}

export function agentSettings(flags: AgentFlags): AgentSettings {
  const { name, label = [], manager, config, reservedMemory, reservedCpus, probeSchedule } = flags;
  return {
    name,
    config,
    reservedMemory,
    reservedCpus,
    probeSchedule,
    labels: Object.fromEntries(label.map((text) => splitPair(text, '--label KEY=VALUE'))),
    managers: readAddresses('--manager', manager, DEFAULT_PORT),
  };
}

/** The options of a standalone agent. Under `berth up`, the agent gets its token and address from the manager. */
export function nodeOptions(): Option[] {
  return [
    new Option(
      '--join <token>',
      'a token from `berth token agent`, or - to read it from stdin; needed only at the first start',
    ),
    new Option(
      '--advertise <host>',
      'the address at which others reach this node (default: the one that routes to the manager)',
    ).argParser(parsedBy(readHost)),
    ...agentOptions(),
  ];
}

const MAX_TOKEN_LENGTH = 65_536;

/** Reads and checks the token of `--join`, where `-` stands for stdin. Throws InputError. */
export async function readJoinToken(flag: string | undefined): Promise<string | undefined> {
  if (flag === undefined) return undefined;
  let token = flag;
  if (flag === '-') {
    if (process.stdin.isTTY)
      throw new InputError('--join - reads the token from a pipe: echo TOKEN | berth … --join -');
    token = '';
    for await (const text of process.stdin.setEncoding('utf8')) {
      token += text;
      if (token.length > MAX_TOKEN_LENGTH) break;
    }
  }
  readToken(token, '--join');
  return token.trim();
}
