// What ufw 0.36.2 and firewalld 1.3.3 printed on a lab host. Each sample has the commands that set the firewall up, the
// addresses whose packets then reached 7000/udp, and the remedy after which all did. firewalld's unused zones are cut.
import { readFileSync } from 'node:fs';

export function samplesOf(firewall) {
  return JSON.parse(readFileSync(new URL(`../../../fixtures/firewalls/${firewall}.json`, import.meta.url), 'utf8'));
}

/** The tunnel of a host in the lab, whose peers are the hub and one other host. */
export function tunnelNeed(address, peer, changes = {}) {
  return {
    consequence: 'it fails',
    direction: 'in',
    protocol: 'udp',
    port: 7000,
    locals: [{ device: 'eth0', address }],
    remotes: ['10.77.0.1', peer],
    nearby: ['10.77.0.0/24'],
    ...changes,
  };
}
