// The flags that choose a manager's store: LMDB in the data directory, or etcd.
import { readFile } from 'node:fs/promises';
import { Option } from 'commander';
import type { EtcdOptions } from '../../manager/index.ts';
import { formatAddress, parseAddress } from '../../shared/util/address.ts';
import { authorities } from '../../shared/util/authorities.ts';
import { InputError, messageOf } from '../../shared/util/errors.ts';
import { durationOfAtLeast, nonEmpty } from '../flags.ts';

const ETCD_PORT = 2379;
const STORE_URL = /^(etcds?):\/\/([^/]+)(\/[\w./-]*)?$/;

export interface StoreFlags {
  store?: string;
  etcdCa?: string;
  etcdCert?: string;
  etcdKey?: string;
  etcdUser?: string;
  etcdPasswordFile?: string;
  etcdCompact?: 'on' | 'off';
  leaderTimeout?: number;
}

/** The flags that say where the store is, which `berth restore` takes too. */
export function storeOptions(): Option[] {
  const options: [string, string][] = [
    [
      '--store <url>',
      "where the cluster's state is kept: lmdb (the default), or etcd://HOST:PORT,HOST:PORT[/PREFIX] (etcds:// for TLS)",
    ],
    ['--etcd-ca <file>', 'the CA certificate that etcd is checked against; turns TLS on'],
    ['--etcd-cert <file>', 'a client certificate for etcd'],
    ['--etcd-key <file>', 'the private key for --etcd-cert'],
    ['--etcd-user <name>', 'the user to log in to etcd as'],
    ['--etcd-password-file <file>', 'a file with the password of --etcd-user'],
  ];
  return options.map(([flags, description]) => new Option(flags, description).argParser(nonEmpty));
}

export function electionOptions(): Option[] {
  return [
    new Option('--etcd-compact <on|off>', "whether the leader compacts etcd's history (default: on)").choices([
      'on',
      'off',
    ]),
    new Option(
      '--leader-timeout <duration>',
      'how long a leader may be silent before a standby takes over, at least 2s (default: 4s)',
    ).argParser(durationOfAtLeast('2s')),
  ];
}

export async function readFlagFile(flag: string, path: string): Promise<Buffer> {
  return readFile(path).catch((error: unknown) => {
    throw new InputError(`${flag}: ${messageOf(error)}`);
  });
}

/** Reads a file's first line, without any byte order mark or line ending. */
async function readSecretFile(flag: string, path: string): Promise<string> {
  const [line] = new TextDecoder().decode(await readFlagFile(flag, path)).split(/\r?\n/);
  if (!line) throw new InputError(`${flag}: ${path} is empty`);
  return line;
}

async function readPem(flag: string, path: string | undefined): Promise<Buffer | undefined> {
  if (path === undefined) return undefined;
  const text = new TextDecoder().decode(await readFlagFile(flag, path));
  if (!text.includes('-----BEGIN ')) throw new InputError(`${flag}: ${path} is not in PEM form`);
  return Buffer.from(text);
}

function readEndpoint(text: string): string {
  try {
    const address = parseAddress(text.trim(), ETCD_PORT);
    if (address.host) return formatAddress(address);
    throw new Error(`"${text}" names no host`);
  } catch (error) {
    throw new InputError(`--store: ${messageOf(error)}`);
  }
}

/** The etcd settings that the flags give, or undefined if the store is LMDB. */
export async function etcdSettings(flags: StoreFlags): Promise<EtcdOptions | undefined> {
  const { store = 'lmdb', etcdCa, etcdCert, etcdKey, etcdUser, etcdPasswordFile } = flags;
  if (store === 'lmdb') {
    if (etcdCa ?? etcdCert ?? etcdKey ?? etcdUser) throw new InputError('the --etcd options need --store etcd://…');
    return undefined;
  }
  // These errors don't quote the value, because it may hold a password.
  if (store.includes('@')) throw new InputError('--store takes no user; give --etcd-user and --etcd-password-file');
  const [, scheme, hosts, path = ''] = STORE_URL.exec(store) ?? [];
  if (!hosts) throw new InputError('--store: write lmdb, or etcd://HOST:PORT,HOST:PORT[/PREFIX]');
  if (!etcdCert !== !etcdKey) throw new InputError('--etcd-cert and --etcd-key go together');
  if (!etcdUser !== !etcdPasswordFile) throw new InputError('--etcd-user and --etcd-password-file go together');
  const isSecure = scheme === 'etcds' || Boolean(etcdCa || etcdCert);
  const tls = {
    ca: (await readPem('--etcd-ca', etcdCa)) ?? (isSecure ? Buffer.from((await authorities()).join('\n')) : undefined),
    cert: await readPem('--etcd-cert', etcdCert),
    key: await readPem('--etcd-key', etcdKey),
  };
  const password = etcdPasswordFile && (await readSecretFile('--etcd-password-file', etcdPasswordFile));
  return {
    endpoints: hosts.split(',').map(readEndpoint),
    prefix: `${path.replace(/\/+$/, '') || '/berth'}/`,
    tls: isSecure ? tls : undefined,
    login: etcdUser && password ? { username: etcdUser, password } : undefined,
    leaderTimeoutMs: flags.leaderTimeout,
    compacts: flags.etcdCompact !== 'off',
  };
}
