import { BUSYBOX } from '../../../busybox.ts';
import type { Lab } from '../../../lab/lab.ts';
import { waitFor } from '../../../process.ts';
import type { Bench } from '../bench.ts';
import { LABEL } from '../events.ts';
import type { Site } from '../site.ts';
import { PORT } from '../system.ts';

const PROJECTS = 20;
const SERVICES = 3;
const BOOT_MS = 180_000;

/** What a host has lost after a power cut, besides its processes: its devices, its rules and what is in /run. */
const FORGET = `
  for device in $(ls /sys/class/net); do case $device in lo|eth0) ;; *) ip link delete "$device" ;; esac; done
  nft flush ruleset
  while ip rule delete priority 5000; do :; done
  awk '$2 ~ "^/run/" { print $2 }' /proc/mounts | sort -r | xargs -r umount -l
  rm -rf /run/docker /run/containerd /run/berth*`;

async function addressesOn(lab: Lab, host: string): Promise<string[]> {
  const running = await lab.engine(host).listContainers({ filters: { label: [LABEL] } });
  return running.flatMap(({ NetworkSettings }) => Object.values(NetworkSettings.Networks)[0]?.IPAddress || []);
}

/** Gives the seconds from the start of the engines until every service has answered its own host. */
async function reboot(site: Site): Promise<number> {
  const { lab, system, events } = site;
  await Promise.all(lab.hosts.map((host) => lab.killHost(host)));
  await Promise.all(lab.hosts.map((host) => lab.run(host, ['sh', '-c', FORGET])));
  const sinceMs = performance.now();
  // As under systemd, an orchestrator starts once its own host's engine has.
  await Promise.all(lab.hosts.map((host) => lab.startEngine(host).then(() => system.startOn?.(host))));
  const found = await waitFor(
    'the services to run',
    async () => {
      const lists = await Promise.all(lab.hosts.map((host) => addressesOn(lab, host)));
      return lists.flat().length >= PROJECTS * SERVICES && lists;
    },
    BOOT_MS,
  );
  const ask = `for address; do until ${BUSYBOX} wget -qO- "http://$address:${PORT}"; do sleep 0.05; done; done`;
  await Promise.all(
    lab.hosts.map((host, index) => lab.output(host, ['timeout', '60', 'sh', '-c', ask, 'sh', ...(found[index] ?? [])])),
  );
  const seconds = (performance.now() - sinceMs) / 1000;
  await events.follow(lab);
  return seconds;
}

/** Docker alone has a bridge network for each project, as under Compose, and the restart policy `always`. */
export async function boot(bench: Bench): Promise<void> {
  const sites = bench.sites('docker', 'berth');
  await bench.together(sites, async (site) => {
    for (let project = 0; project < PROJECTS; project++) await site.deploy(site.workload(SERVICES, { project }));
  });
  await bench.inTurn(
    sites,
    () => 3,
    async (site) => {
      bench.record('boot', site, await reboot(site));
      await site.ready();
    },
  );
}
