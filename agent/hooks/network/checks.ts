// Checks for what keeps a host or its engine off the cluster network. No check changes anything.
import { readFile, realpath } from 'node:fs/promises';
import type { Finding } from '../../../shared/protocol/doctor.ts';
import type { NetworkSettings } from '../../../shared/protocol/network.ts';
import type { DockerClient, EngineInfo } from '../../docker/client.ts';
import { finding } from '../../util/finding.ts';
import { HostFiles, ifThere } from '../../util/host-files.ts';
import { isInstalled, ProgramError, run } from '../../util/programs.ts';
import { nft } from './kernel/batches.ts';
import { deviceNames } from './kernel/host.ts';
import { frame } from './rules/frame.ts';

/** The programs that the network needs, each with its Debian package. */
const PACKAGES = {
  ip: 'iproute2',
  bridge: 'iproute2',
  nft: 'nftables',
  conntrack: 'conntrack',
  iptables: 'iptables',
  nsenter: 'util-linux',
};
/** The kernel modules that the network needs, each with a path that exists once it is loaded. */
const MODULES = { vxlan: '/sys/module/vxlan', br_netfilter: '/proc/sys/net/bridge' };
const SAMPLE: NetworkSettings = {
  range: '10.0.0.0/16',
  serviceRange: '10.0.0.0/24',
  subnet: '10.0.1.0/24',
  port: 7373,
  mtu: 1370,
  encryption: 'required',
};
const MORE_MODULES =
  "install the kernel's extra modules (on Ubuntu, linux-modules-extra), or reboot after a kernel upgrade";

/** The first problem among the findings, with its remedy. */
export function obstacleIn(findings: Finding[]): string | undefined {
  const first = findings.find(({ problem }) => problem);
  return first && `${first.problem}; ${first.remedy}`;
}

async function toolsFinding(): Promise<Finding> {
  const missing: [program: string, debian: string][] = [];
  for (const entry of Object.entries(PACKAGES)) if (!(await isInstalled(entry[0]))) missing.push(entry);
  const packages = new Set(missing.map(([, name]) => name));
  const problem = missing.length > 0 && `the host lacks ${missing.map(([program]) => program).join(', ')}`;
  return finding('tools', problem, `install ${[...packages].join(', ')}`);
}

async function moduleFinding([name, sign]: [string, string]): Promise<Finding> {
  const canLoad = (): Promise<boolean> =>
    run('modprobe', ['--dry-run', name]).then(
      () => true,
      () => false,
    );
  const has = (await new HostFiles('/').has(sign)) || (await canLoad());
  return finding(name, !has && `the kernel has no ${name} module`, MORE_MODULES);
}

/** Not one of `hostFindings`, since a cluster may have encryption off. */
export async function encryptionFinding(): Promise<Finding> {
  const name = 'wireguard';
  const [hasTool, module] = await Promise.all([isInstalled('wg'), moduleFinding([name, '/sys/module/wireguard'])]);
  const lacking = [...(hasTool ? [] : ['wireguard-tools'])];
  if (module.problem && !(await isInstalled('wireguard-go'))) lacking.push('wireguard-go');
  const why = lacking.includes('wireguard-go') ? 'the kernel has no WireGuard' : 'the host lacks wg';
  if (lacking.length > 0) return finding(name, `it can't encrypt, since ${why}`, `install ${lacking.join(' and ')}`);
  const lacksTun = module.problem !== undefined && !(await new HostFiles('/').has('/dev/net/tun'));
  const remedy = "load the module wireguard or tun; for a container, on the container's host";
  return finding(
    name,
    lacksTun && "it can't encrypt, since it has neither the kernel's WireGuard nor /dev/net/tun",
    remedy,
  );
}

async function rulesFinding(): Promise<Finding> {
  const refusal = await nft([frame(SAMPLE, undefined)], '--check').catch((error: unknown) => {
    if (error instanceof ProgramError) return error.message;
    throw error;
  });
  if (refusal?.includes('Operation not permitted'))
    return finding('nftables', 'the agent may not change the firewall', 'give it the capability NET_ADMIN');
  const remedy = `use Linux 5.10 and nftables 1.0 or later, and ${MORE_MODULES}`;
  return finding('nftables', refusal !== undefined && `the host can't load Berth's rules (${refusal})`, remedy);
}

/** The host's findings, most basic first. A check is left out if an earlier problem would make it meaningless. */
export async function hostFindings(): Promise<Finding[]> {
  const linux = finding(
    'linux',
    process.platform !== 'linux' && "the host doesn't run Linux",
    'run the agent in a Linux VM',
  );
  if (linux.problem) return [linux];
  const root = finding('root', process.getuid?.() !== 0 && "the agent doesn't run as root", 'run it as root');
  const [tools, ...modules] = await Promise.all([toolsFinding(), ...Object.entries(MODULES).map(moduleFinding)]);
  return [linux, root, tools, ...modules, ...(root.problem || tools.problem ? [] : [await rulesFinding()])];
}

/** /proc/net/unix lists only the sockets that were made in the reader's own network namespace. */
async function isSocketOfThisNamespace(path: string): Promise<boolean> {
  const [real, table] = await Promise.all([realpath(path), readFile('/proc/net/unix', 'utf8')]);
  const listening = [...table.matchAll(/^\S+ \S+ \S+ 00010000 \S+ \S+ +\d+ (\/.*)$/gm)].map(([, each = '']) => each);
  if (listening.includes(real)) return true;
  return (await Promise.all(listening.map((each) => ifThere(realpath(each)).catch(() => undefined)))).includes(real);
}

/** Throws if the engine can't be reached. */
export async function engineFindings(api: DockerClient): Promise<{ findings: Finding[]; info: EngineInfo }> {
  const [info, builtIn] = await Promise.all([api.info(), api.inspectNetwork('bridge')]);
  const isDesktop = /Docker Desktop/i.test(info.OperatingSystem ?? '');
  const isRootless = info.SecurityOptions?.includes('name=rootless');
  const findings = [
    finding('desktop', isDesktop && 'the engine is Docker Desktop, whose containers are in a VM', 'use Docker Engine'),
    finding('rootless', isRootless && 'the engine is rootless', 'use an engine that runs as root'),
  ];
  if (obstacleIn(findings) || process.platform !== 'linux') return { findings, info };
  const socket = /^unix:\/\/(.+)/.exec(process.env.DOCKER_HOST || 'unix:///var/run/docker.sock')?.[1];
  // A socket proxy passes the first test wherever its engine is, so Docker's default bridge must be in this namespace
  // too.
  const device = builtIn?.Options?.['com.docker.network.bridge.name'];
  const isHere = socket && (await isSocketOfThisNamespace(socket)) && (!device || deviceNames().includes(device));
  const problem = !isHere && 'the engine is remote, or in another network namespace';
  const remedy = "run the agent on the engine's host and network, and have it use the engine's unix socket";
  return { findings: [...findings, finding('local engine', problem, remedy)], info };
}
