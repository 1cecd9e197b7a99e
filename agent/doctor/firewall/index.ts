// The doctor's check of ufw and firewalld: asks whichever is active for its rules, and compares them with Berth's needs.
import { readFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import type { Finding } from '../../../shared/protocol/doctor.ts';
import { run } from '../../util/programs.ts';
import { type FirewalldState, firewalldFindings, type Listings } from './firewalld.ts';
import { needsOf, readHostRole } from './needs.ts';
import { ufwFindings } from './ufw.ts';

/** The user's own definition of a service comes before firewalld's. */
const SERVICE_FOLDERS = ['/etc/firewalld/services', '/usr/lib/firewalld/services'];

/** Reads the file, because `firewall-cmd --info-service` starts Python once for each service. */
function serviceFile(name: string): string {
  for (const folder of SERVICE_FOLDERS) {
    try {
      return readFileSync(join(folder, `${basename(name)}.xml`), 'utf8');
    } catch {
      // The next folder may have it.
    }
  }
  return '';
}

async function listings(...flags: string[]): Promise<Listings> {
  const [zones, policies] = await Promise.all([
    run('firewall-cmd', [...flags, '--list-all-zones']),
    // Before 0.9, firewalld has no policies.
    run('firewall-cmd', [...flags, '--list-all-policies']).catch(() => ''),
  ]);
  return { zones, policies };
}

/** Rejects if firewalld is not installed or not running. */
async function readFirewalld(): Promise<FirewalldState> {
  await run('firewall-cmd', ['--state']);
  const [defaultZone, running, permanent] = await Promise.all([
    run('firewall-cmd', ['--get-default-zone']),
    listings(),
    listings('--permanent'),
  ]);
  return { defaultZone: defaultZone.trim(), running, permanent, serviceFile };
}

/**
 * There is no finding for a firewall that is inactive, or without root, which both ask for. `isNode` is false for a
 * machine that only runs a manager.
 */
export async function firewallFindings(dataDir: string, isNode: boolean): Promise<Finding[]> {
  if (process.platform !== 'linux' || process.getuid?.() !== 0) return [];
  const [ufw, firewalld] = await Promise.all([
    run('ufw', ['status', 'verbose']).catch(() => undefined),
    readFirewalld().catch(() => undefined),
  ]);
  if (!ufw && !firewalld) return [];
  const role = await readHostRole(dataDir, isNode);
  const needs = needsOf(role);
  return [
    ...(ufw ? ufwFindings(ufw, needs) : []),
    ...(firewalld ? firewalldFindings(firewalld, needs, role.tunnel !== undefined) : []),
  ];
}
