// This node's part in holding the cluster's floating addresses.
import { createSocket } from 'node:dgram';
import { networkInterfaces } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import ipaddr from 'ipaddr.js';
import type { NetworkFact } from '../../../../shared/model/network.ts';
import type { AddressCheck } from '../../../../shared/protocol/network.ts';
import type { Clock } from '../../../../shared/util/clock.ts';
import { messageOf } from '../../../../shared/util/errors.ts';
import { isInstalled, run, unlessRefused } from '../../../util/programs.ts';
import { FLOATING_LABEL, firstAddressOf, within } from '../layout.ts';
import { hostAddresses, type Lan, lanOf, surveyUnderlay, type Underlay } from '../underlay.ts';
import type { View } from '../view.ts';
import { type Fitness, type Instance, Keepalived } from './keepalived.ts';

/** The kernel asks three times, a second apart. A device on Wi-Fi may sleep through the first. */
const ARP_WAIT_MS = 2500;
const ARP_POLL_MS = 250;
const DISCARD_PORT = 9;
/** A shorter fault, such as Docker not yet found by an agent that has just started, moves no address. */
const SICK_AFTER_MS = 3000;

export function heldAddresses(): string[] {
  return networkInterfaces()[FLOATING_LABEL]?.map(({ address }) => address) ?? [];
}

/** The MAC address of whatever has the address. Sending to it makes the kernel ask by ARP, which no firewall hides. */
export async function askByArp(address: string, { device }: Lan): Promise<string | undefined> {
  await run('ip', ['neigh', 'delete', address, 'dev', device]).catch(unlessRefused);
  const socket = createSocket('udp4').on('error', () => undefined);
  await new Promise((sent) => socket.send('', DISCARD_PORT, address, sent));
  socket.close();
  for (let waitedMs = 0; waitedMs < ARP_WAIT_MS; waitedMs += ARP_POLL_MS) {
    await sleep(ARP_POLL_MS);
    const entries: { lladdr?: string }[] = JSON.parse(await run('ip', ['-json', 'neigh', 'show', address]));
    const mac = entries.find(({ lladdr }) => lladdr)?.lladdr;
    if (mac) return mac;
  }
  return undefined;
}

async function conflictOn(lan: Lan, address: string, underlay: Underlay): Promise<string | undefined> {
  if (hostAddresses(underlay).includes(address)) return 'a node has it as its own';
  if (address === firstAddressOf(lan.cidr)) return "it is the LAN's network address";
  if (address === ipaddr.IPv4.broadcastAddressFromCIDR(lan.cidr).toString()) return "it is the LAN's broadcast address";
  const mac = await askByArp(address, lan);
  return mac && `the machine with the MAC address ${mac} has it`;
}

export async function checkAddress(address: string): Promise<AddressCheck> {
  const [underlay, hasKeepalived] = await Promise.all([surveyUnderlay(), isInstalled('keepalived')]);
  const lan = lanOf(underlay, address);
  return { isOnLan: lan !== undefined, hasKeepalived, conflict: lan && (await conflictOn(lan, address, underlay)) };
}

/** The floating addresses that are on one of the host's LANs. */
export function instancesOf({ settings, peers }: View, underlay: Underlay): Instance[] {
  return (settings?.floating ?? []).flatMap(({ address, routerId }) => {
    const lan = lanOf(underlay, address);
    if (!lan) return [];
    const neighbours = [...peers.values()].flatMap(
      ({ addresses = [] }) => addresses.find((each) => within(each, lan.cidr)) ?? [],
    );
    return [
      { address, routerId, lan, peers: [...new Set(neighbours)].filter((each) => each !== lan.ownAddress).sort() },
    ];
  });
}

export class FloatingAddresses {
  fact: NetworkFact['floating'];
  private readonly keepalived = new Keepalived();
  private readonly clock: Clock;
  private faultSinceMs: number | undefined;

  constructor(clock: Clock) {
    this.clock = clock;
  }

  /**
   * Keeps keepalived running for the addresses on the host's LANs. It never rejects: a failure goes into `fact`.
   * `hasFault` means that the node may be unable to serve its clients.
   */
  async apply(view: View, underlay: Underlay, hasFault: boolean): Promise<void> {
    const nowMs = this.clock.monotonicMs();
    this.faultSinceMs = hasFault ? (this.faultSinceMs ?? nowMs) : undefined;
    const isSick = nowMs - (this.faultSinceMs ?? nowMs) >= SICK_AFTER_MS;
    const fitness = isSick ? 'sick' : view.settings?.isDrained ? 'drained' : 'fit';
    const instances = instancesOf(view, underlay);
    const error = await this.supervise(instances, fitness).catch(messageOf);
    const held = instances.length > 0 ? heldAddresses() : [];
    const reports = instances.map(({ address }) => ({ address, isHeld: held.includes(address), error }));
    this.fact = reports.length > 0 ? reports : undefined;
  }

  async remove(): Promise<void> {
    await this.keepalived.stop();
    this.fact = undefined;
  }

  private async supervise(instances: Instance[], fitness: Fitness): Promise<string | undefined> {
    if (instances.length === 0) return void (await this.keepalived.stop());
    if (!(await isInstalled('keepalived'))) return 'the host lacks keepalived; install it';
    await this.keepalived.ensure(instances, fitness);
    return this.keepalived.error;
  }
}
