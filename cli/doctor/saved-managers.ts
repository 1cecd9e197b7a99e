// The doctor's check of the managers' addresses that this machine has saved. It needs no admin token.
import { isIP } from 'node:net';
import { networkInterfaces } from 'node:os';
import { savedManagers } from '../../agent/index.ts';
import { decodeToken } from '../../shared/api/token.ts';
import { dialManager } from '../../shared/client/dial.ts';
import type { Finding } from '../../shared/protocol/doctor.ts';
import { formatAddress, parseAddress } from '../../shared/util/address.ts';
import { localTokenFile } from '../../shared/util/data-dir.ts';
import { messageOf } from '../../shared/util/errors.ts';
import { readFileIfThere } from '../../shared/util/fs.ts';
import { canonicalAddress } from '../../shared/util/ip.ts';
import { installLine } from '../install/conflicts.ts';
import { findUnits, type Unit } from '../install/systemd.ts';

const NAME = "manager's address";
const DIAL_TIMEOUT_MS = 5000;
const MANAGER_FLAG = '--manager=';

/** The command that gives an agent a new manager's address. `berth install` drops every flag that isn't repeated. */
export function howToRedirect(unit: Pick<Unit, 'role' | 'settings'> | undefined, address: string): string {
  if (!unit?.settings) return `restart the agent with --manager ${address} and its other flags`;
  const others = unit.settings.flags.filter((word) => !word.startsWith(MANAGER_FLAG));
  const settings = { ...unit.settings, flags: [...others, `${MANAGER_FLAG}${address}`] };
  return `run: ${installLine(unit.role, [{ ...unit, settings }])}`;
}

/** A manager that listens on one address can't be asked anything once the machine has lost that address. */
function listenFindings(token: string): Finding[] {
  const [first] = decodeToken(token).managers;
  const { host } = parseAddress(first ?? 'localhost');
  const own = Object.values(networkInterfaces()).flatMap((addresses = []) => addresses.map(({ address }) => address));
  if (!isIP(host) || host.startsWith('127.') || own.includes(canonicalAddress(host))) return [];
  return [
    {
      name: NAME,
      problem: `the manager listens on ${first}, but no interface of this machine has that address any more`,
      remedy: `give the machine ${host} back. Or restart the manager with its new address in --listen, and give each agent that address with --manager`,
    },
  ];
}

async function agentFindings(dataDir: string): Promise<Finding[]> {
  const saved = await savedManagers(dataDir);
  const [first] = saved?.managers ?? [];
  if (!saved || !first) return [];
  try {
    // Only the TLS handshake is made, which shows that it is this cluster's manager.
    (await dialManager({ ...saved, timeoutMs: DIAL_TIMEOUT_MS })).socket.destroy();
    return [{ name: NAME }];
  } catch (error) {
    const unit = (await findUnits()).find(({ role, settings }) => role === 'agent' && settings?.dataDir === dataDir);
    const { port } = parseAddress(first);
    const redirect = howToRedirect(unit, formatAddress({ host: 'NEW-ADDRESS', port }));
    return [
      {
        name: NAME,
        problem: `at the addresses that it has saved, the agent of ${saved.node} ${messageOf(error)}`,
        remedy: `see that the manager runs, and that ${port}/tcp is open on its machine; "berth doctor" there tells. If that machine has a new address, ${redirect}`,
      },
    ];
  }
}

/** There is no finding on a machine that is in no cluster, or whose data directory this user can't read. */
export async function savedManagerFindings(dataDir: string): Promise<Finding[]> {
  try {
    const token = await readFileIfThere(localTokenFile(dataDir));
    return token === undefined ? await agentFindings(dataDir) : listenFindings(token);
  } catch {
    return [];
  }
}
