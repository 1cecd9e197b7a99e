// `npm run bench:copies`: how long a move keeps a service down, and a standby's pause, lag and failover time.
import { writeFile } from 'node:fs/promises';
import { loadavg } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import type { ServiceView } from '../../shared/api/schemas.ts';
import { berthCommand } from '../checkout.ts';
import { clusterEnv, startCluster } from '../lab/cluster.ts';
import { pushImage, referenceOf } from '../lab/images/push.ts';
import { BOX_1, HUB, Lab } from '../lab/lab.ts';
import { install, LAB_PROGRAMS } from '../packages.ts';
import { main, waitFor } from '../process.ts';
import { median } from './statistics.ts';

const SLOW = { timeoutMs: 900_000 };
/** pgbench's scale, which gives about 750 MB of tables. */
const SCALE = 50;
const COPIES = 5;
const EVERY_S = 10;

const lab = new Lab(`copies-${process.pid}`);
const seconds = (ms: number): string => `${(ms / 1000).toFixed(2)} s`;
const sh = (host: string, script: string): Promise<string> => lab.output(host, ['sh', '-ec', script], SLOW);
const berth = (...args: string[]): Promise<string> =>
  lab.output(HUB, berthCommand(args), { env: clusterEnv(lab), ...SLOW });

async function deploy(stack: string, content: object): Promise<void> {
  await writeFile(lab.path(HUB, 'compose.yaml'), JSON.stringify(content));
  await berth('deploy', '-f', lab.path(HUB, 'compose.yaml'), stack);
}

/** Waits until an attempt gives something. Until then it may fail. */
function until(attempt: () => Promise<string | boolean>): Promise<unknown> {
  return waitFor(String(attempt), () => attempt().catch(() => false), SLOW.timeoutMs);
}

/** From the old container's end until the new one's start. */
async function downtimeOfMove(from: string, to: string): Promise<number> {
  const since = Date.now() / 1000;
  await berth('volume', 'move', 'quiet_data', to);
  const timeOf = async (host: string, event: string): Promise<number> =>
    Number(
      await sh(
        host,
        `docker events --since ${since} --until ${Date.now() / 1000} -f event=${event} -f label=berth.task --format '{{.TimeNano}}'`,
      ),
    ) / 1e6;
  const downMs = (await timeOf(to, 'start')) - (await timeOf(from, 'die'));
  await berth('volume', 'rm', 'quiet_data', '--node', from);
  return downMs;
}

async function measureMoves(): Promise<void> {
  const folder = lab.path('n1', 'docker/volumes/quiet_data/_data');
  await sh(
    'n1',
    `docker volume create quiet_data; cd ${folder}; head -c 2000000000 /dev/urandom | split -b 2000000; sync -f .`,
  );
  const command = ['sh', '-c', 'trap exit TERM; sleep 86400 & wait'];
  await deploy('quiet', {
    services: { app: { image: BOX_1, command, volumes: ['data:/data'] } },
    volumes: { data: {} },
  });
  console.log(`a quiet 2 GB volume, moved in passes: down for ${seconds(await downtimeOfMove('n1', 'n2'))}`);
  await sh('n3', 'mount --bind /bin/false "$(command -v rsync)"');
  console.log(`the same, as one archive: down for ${seconds(await downtimeOfMove('n2', 'n3'))}`);
  await berth('rm', 'quiet');
  await berth('volume', 'rm', 'quiet_data');
  await berth('node', 'drain', 'n3');
}

async function measureStandby(fileSystem: 'ext4' | 'xfs'): Promise<void> {
  const folder = `/srv/${fileSystem}`;
  for (const host of ['n1', 'n2'])
    await sh(
      host,
      `mkdir ${folder}; truncate -s 12G ${folder}.img; mkfs.${fileSystem} -q ${folder}.img; mount -o loop ${folder}.img ${folder}`,
    );
  await sh('n1', `mkdir ${folder}/db`);
  const db = {
    image: referenceOf('postgres'),
    environment: { POSTGRES_PASSWORD: 'bench' },
    volumes: [`${folder}/db:/var/lib/postgresql/data`],
  };
  await deploy(fileSystem, { services: { db } });
  const exec = (host: string, command: string): Promise<string> =>
    sh(
      host,
      `docker exec -e PGHOST=127.0.0.1 -e PGUSER=postgres $(docker ps -qf label=berth.service=${fileSystem}_db) ${command}`,
    );
  await until(() => exec('n1', 'psql -Atc "SELECT 1"'));
  await exec('n1', `pgbench -iq -s ${SCALE}`);
  await exec('n1', 'psql -c CHECKPOINT');
  const load = exec('n1', 'pgbench -n -c 2 -R 200 -T 3600').catch(() => undefined);
  await deploy(fileSystem, {
    services: { db: { ...db, 'x-berth': { standby: { every: `${EVERY_S}s`, failover: 'auto' } } } },
  });

  const copies = new Map<string, NonNullable<ServiceView['standby']>>();
  await until(async () => {
    await sleep(1000);
    const [{ standby }]: [ServiceView] = JSON.parse(await berth('ls', '--json'));
    // Each copy's last reading has its greatest lag.
    if (standby?.asOf) copies.set(standby.asOf, standby);
    return copies.size > COPIES + 2;
  });
  // The first two sent or kept everything, and the last has only just arrived.
  const steady = [...copies.values()].slice(2, -1);
  const spread = (values: number[]): string => `${seconds(median(values))}, at most ${seconds(Math.max(...values))}`;
  console.log(`${fileSystem}: pause ${spread(steady.map(({ pausedMs }) => pausedMs ?? 0))}`);
  console.log(
    `${fileSystem}: greatest lag, with a copy every ${EVERY_S} s: ${spread(steady.map(({ lagMs }) => lagMs ?? 0))}`,
  );
  console.log(
    `${fileSystem}: sent ${(median(steady.map(({ sentBytes }) => sentBytes ?? 0)) / 1e6).toFixed(0)} MB for each copy`,
  );

  const cutAtMs = Date.now();
  await lab.cut('n1');
  await until(() => sh('n2', `docker ps -qf label=berth.service=${fileSystem}_db`));
  const startedMs = Date.now() - cutAtMs;
  await until(() => exec('n2', 'psql -Atc "SELECT 1"'));
  console.log(
    `${fileSystem}: from the cut, started after ${seconds(startedMs)} and answered after ${seconds(Date.now() - cutAtMs)}`,
  );
  await load;
  await lab.heal('n1');
  await berth('rm', fileSystem);
}

await main(async () => {
  await install([...LAB_PROGRAMS, 'mkfs.xfs']);
  await Lab.up(lab.name);
  try {
    await startCluster(lab);
    await pushImage(lab, 'postgres');
    await measureMoves();
    await measureStandby('ext4');
    await measureStandby('xfs');
    console.log(`load average: ${loadavg()[1]?.toFixed(1)}`);
    return 0;
  } finally {
    await lab.down();
  }
});
