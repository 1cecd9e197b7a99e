// `npm run chaos [-- --seed N --minutes M --store lmdb|etcd]`, or with `--kills N`, `--measure N` or `--copies N`

import { randomInt } from 'node:crypto';
import { copyFile, mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';
import { InputError } from '../../shared/util/errors.ts';
import { tied } from '../daemon.ts';
import { mainWith, numberOf, someOf } from '../flags.ts';
import { buildImage } from '../lab/images/build.ts';
import { Lab } from '../lab/lab.ts';
import { removeOrphanedTestLabs, TEST_LAB } from '../lab/orphans.ts';
import { install, isRoot, LAB_PROGRAMS } from '../packages.ts';
import { attach, STOP_SIGNALS } from '../process.ts';
import { IMAGES } from './copies/services.ts';
import { ROUND_KINDS, type Settings } from './settings.ts';

const USAGE = `Usage: npm run chaos -- [--seed N] [--store etcd|lmdb] [--minutes M | --kills N | --measure N]
       npm run chaos -- [--seed N] --copies N [--rounds ${ROUND_KINDS}]`;

function readFlags(args: string[]): Omit<Settings, 'folder'> {
  const text = { type: 'string' } as const;
  const { values } = parseArgs({
    args,
    options: { seed: text, store: text, minutes: text, kills: text, measure: text, copies: text, rounds: text },
  });
  const { seed = String(randomInt(1e6)), minutes = '2', kills, measure, copies, rounds } = values;
  const { store = copies === undefined ? 'etcd' : 'lmdb' } = values;
  if (store !== 'etcd' && store !== 'lmdb') throw new InputError(`--store is etcd or lmdb, not "${store}"`);
  if ([values.minutes, kills, measure, copies].filter((given) => given !== undefined).length > 1)
    throw new InputError('give one of --minutes, --kills, --measure and --copies');
  if (measure !== undefined && store !== 'etcd') throw new InputError('--measure is of etcd');
  if (copies !== undefined && store !== 'lmdb') throw new InputError('--copies runs on lmdb');
  if (copies === undefined && rounds !== undefined) throw new InputError('--rounds goes with --copies');
  return {
    seed: numberOf('seed', seed, 0, 1e15),
    store,
    durationMs: numberOf('minutes', minutes, 0.1, 1440) * 60_000,
    kills: kills === undefined ? 0 : numberOf('kills', kills, 1, 100_000),
    measurements: measure === undefined ? 0 : numberOf('measure', measure, 1, 100),
    copies: copies === undefined ? 0 : numberOf('copies', copies, 1, 1000),
    rounds: someOf('rounds', rounds, ROUND_KINDS),
  };
}

/** The clients have to be on the lab's network, and a lab can't be taken down from there. So they are a child. */
async function inLab(settings: Settings): Promise<boolean> {
  if (process.platform !== 'linux' || !isRoot()) throw new Error('the lab needs root on Linux; --kills does not');
  await install(settings.copies > 0 ? [...LAB_PROGRAMS, 'musl-gcc'] : LAB_PROGRAMS);
  // The lab's network has no way to Debian's packages.
  for (const image of settings.copies > 0 ? IMAGES : []) await buildImage(image);
  await removeOrphanedTestLabs();
  let isInterrupted = false;
  const interrupt = (): void => {
    isInterrupted = true;
  };
  for (const signal of STOP_SIGNALS) process.on(signal, interrupt);
  const lab = await Lab.up(`${TEST_LAB}-chaos`);
  try {
    console.log(`The lab is ${lab.name}.`);
    const script = fileURLToPath(new URL(settings.copies > 0 ? './copies/run.js' : './storm.js', import.meta.url));
    const command = lab.onNetwork(tied([process.execPath, script, lab.name, JSON.stringify(settings)]));
    if (!isInterrupted && (await attach(command)) === 0) return true;
    for (const host of lab.hosts)
      await copyFile(lab.path(host, 'dockerd.log'), join(settings.folder, `dockerd-${host}.log`));
    return false;
  } finally {
    await lab.down();
  }
}

async function run(settings: Settings): Promise<boolean> {
  if (settings.kills > 0) return (await import('./kills.ts')).runKills(settings);
  if (settings.measurements > 0) return (await import('./measure.ts')).measure(settings);
  return inLab(settings);
}

await mainWith(USAGE, readFlags, async (flags) => {
  const folder = await mkdtemp(join(tmpdir(), 'berth-chaos-'));
  console.log(`Seed ${flags.seed}, on ${flags.store}. The logs are in ${folder}, and stay if the run fails.`);
  const isClean = await run({ ...flags, folder });
  if (isClean) await rm(folder, { recursive: true, force: true });
  console.log(isClean ? `Seed ${flags.seed} ended clean.` : `Seed ${flags.seed} FAILED. The logs are in ${folder}.`);
  return isClean ? 0 : 1;
});
