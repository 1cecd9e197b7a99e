import { join } from 'node:path';
import { inject } from 'vitest';
import { DEVICES, FLOATING_LABEL, RUN_FOLDER } from '../../agent/hooks/network/layout.ts';
import { dropTable } from '../../agent/hooks/network/rules/frame.ts';
import { BUSYBOX } from '../../scripts/busybox.ts';
import { HUB, Lab } from '../../scripts/lab/lab.ts';
import { lockFolder } from '../../shared/util/lock.ts';
import { eventually } from './eventually.ts';

export { BOX_1, BOX_2, HUB, REGISTRY } from '../../scripts/lab/lab.ts';

/** The claim ends with this test file's process. Vitest's own worker ids can't serve: two workers may get the same. */
async function claimLab() {
  for (const name of inject('labs')) {
    const candidate = new Lab(name);
    const unlock = await lockFolder(join(candidate.dir, 'claim'), 'test file').catch(() => undefined);
    if (unlock) return { lab: candidate, unlock };
  }
  return false;
}

export const claim = await eventually(claimLab, { intervalMs: 50 + (process.pid % 100) });

/** This file's lab, with hosts n1, n2 and n3. Test files take turns on it, and each leaves it as it found it. */
export const { lab } = claim;

/** A command that runs `script` and then idles. A bare `sleep` as process 1 would ignore SIGTERM for ten seconds. */
export function idle(script = 'true') {
  return ['sh', '-c', `trap "exit 0" TERM; ${script}; sleep 86400 & wait`];
}

/** Serves the image's tag on port 80. */
export const SERVE = idle('httpd -h /www');

/** The body of a page in the lab. */
export function httpGet(url, from = HUB) {
  return lab.output(from, [BUSYBOX, 'wget', '-qO-', url], { timeoutMs: 5000 });
}

/**
 * Plugs every host in, starts every engine, and removes all containers, networks and volumes, and the devices, rules and
 * flows of the cluster network, what agents keep in memory for their tasks, and their lease keepers and pauses. Images stay.
 */
export async function resetLab() {
  await Promise.all(
    lab.hosts.map(async (host) => {
      await lab.heal(host);
      await lab.startEngine(host);
      const remove = `
        for file in $(cat /run/berth-frozen 2>/dev/null); do
          case $file in *.state) echo THAWED;; *) echo 0;; esac >$file || true
        done
        docker ps -aq | xargs -r docker rm -f
        docker network prune -f
        docker volume ls -q | xargs -r docker volume rm
        keepers=$([ ! -d /run/berth-leases ] || grep -ls ^berth-lease-kee /proc/[0-9]*/comm | cut -d/ -f3)
        for pid in $(cat ${RUN_FOLDER}/*.pid 2>/dev/null) $keepers; do
          [ "$(readlink /proc/$pid/ns/net)" != "$(readlink /proc/self/ns/net)" ] || kill -9 $pid || true
        done
        rm -rf ${RUN_FOLDER} /run/berth-leases /run/berth-frozen
        ip -4 address flush label ${FLOATING_LABEL}
        while ip rule delete priority 5000 2>/dev/null; do :; done
        for device in ${DEVICES.join(' ')}; do [ ! -e /sys/class/net/$device ] || ip link delete $device; done
        nft '${dropTable('ip')}; ${dropTable('ip6')}; ${dropTable('bridge')}'
        { echo '*filter'; iptables -S | sed -n '/--comment "berth:/s/^-A/-D/p'; echo COMMIT; } | iptables-restore --noflush
        iptables -t raw -S | sed -n '/--comment "berth:/s/^-A/-D/p' | xargs -rL1 iptables -t raw
        rm -rf /run/berth-secrets.* /run/berth-links.*
        conntrack -F`;
      await lab.output(host, ['sh', '-ec', remove]);
    }),
  );
}

/** The sorted ids of the running containers that carry Berth's labels, as the engines themselves list them. */
export async function runningContainers(hosts = lab.hosts, { all = false } = {}) {
  const filters = { label: ['berth.task'] };
  const lists = await Promise.all(hosts.map((host) => lab.engine(host).listContainers({ all, filters })));
  return lists.flatMap((list) => list.map((container) => container.Id)).sort();
}

/** What a task's engine says of its container. */
export function inspect(task) {
  return lab.engine(task.node).getContainer(task.containerId).inspect();
}
