// The trials in which a large image has to travel.
import { randomBytes } from 'node:crypto';
import { mkdir, open, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { BOX_1, HUB, type Lab, REGISTRY } from '../../../lab/lab.ts';
import { waitFor } from '../../../process.ts';
import type { Bench } from '../bench.ts';
import type { Site } from '../site.ts';
import { MANAGER, PROGRAM, releaseOf, workersOf } from '../system.ts';
import { Berth } from '../systems/berth.ts';

const IMAGE_MB = 500;
/** The rest is zeros, so that the image compresses about as well as programs do. */
const RANDOM_SHARE = 0.4;
const BLOCK_BYTES = 1_000_000;
const LARGE_IMAGE = `${REGISTRY}/large:1`;
const SLOW_LINK = ['root', 'tbf', 'rate', '100mbit', 'burst', '128k', 'latency', '50ms'];
const PRE_PULL_MS = 180_000;

/** A build context with a large layer, and above that a file of one line. Gives its folder. */
async function writeContext(lab: Lab, builder: string): Promise<string> {
  const folder = lab.path(builder, 'large');
  await mkdir(folder, { recursive: true });
  const file = await open(join(folder, 'libraries'), 'w');
  for (let block = 0; block < IMAGE_MB; block++)
    await file.write(Buffer.concat([randomBytes(BLOCK_BYTES * RANDOM_SHARE)], BLOCK_BYTES));
  await file.close();
  await writeFile(join(folder, 'Dockerfile'), `FROM ${BOX_1}\nCOPY libraries /\n`);
  return folder;
}

/** Limits what leaves the hub's bridge by these devices while `work` runs. `br0` is the way out of the registry. */
async function withSlowLinks<Result>(lab: Lab, devices: string[], work: () => Promise<Result>): Promise<Result> {
  const tc = async (verb: string, settings: string[]): Promise<void> => {
    for (const device of devices) await lab.output(HUB, ['tc', 'qdisc', verb, 'dev', device, ...settings]);
  };
  await tc('add', SLOW_LINK);
  return work().finally(() => tc('delete', ['root']));
}

/** One worker builds and deploys, and the other runs the service, so the image crosses the network twice. */
async function redeployOn(bench: Bench, site: Site, variant: string | undefined): Promise<void> {
  const { lab, system } = site;
  const [runner = '', builder = ''] = workersOf(lab);
  if (!(system instanceof Berth)) return;
  // The large layer is built beforehand, as a project's base image or its installed packages would be.
  await lab.docker(builder, 'build', '--quiet', '--tag', 'large-base', await writeContext(lab, builder));
  const folder = lab.path(builder, 'app');
  await mkdir(folder, { recursive: true });
  const workload = site.workload(1);
  const placement = { constraints: [`node.hostname == ${runner}`] };
  const web = { build: '.', command: PROGRAM, deploy: { placement, update_config: { monitor: '0s' } } };
  await writeFile(join(folder, 'compose.json'), JSON.stringify({ services: { web } }));
  const deploy = async (): Promise<number> => {
    workload.version++;
    await writeFile(join(folder, 'page'), `${workload.version}\n`);
    const lines = ['FROM large-base', 'COPY page /www/index.html', `LABEL bench.release=${releaseOf(workload)}`];
    await writeFile(join(folder, 'Dockerfile'), lines.join('\n'));
    const args = ['deploy', '--detach', '--file', join(folder, 'compose.json'), workload.name];
    const seconds = await site.time(workload, () => system.runOn(builder, args));
    await site.settle(workload);
    return seconds;
  };
  await deploy();
  for (let run = 0; run < bench.runsOr(variant ? 1 : 3); run++) bench.record('redeploy', site, await deploy(), variant);
  bench.record('redeploy-slow', site, await withSlowLinks(lab, [MANAGER, runner], deploy), variant);
  await site.clear();
}

export async function redeploy(bench: Bench): Promise<void> {
  const sites = [...bench.sites('berth'), ...(bench.released ? [bench.released] : [])];
  for (const site of sites)
    await bench.together([site], () => redeployOn(bench, site, site === bench.released ? 'released' : undefined));
}

/** The service runs on one of the two workers, and neither had its image before. */
export async function cutWithImage(bench: Bench): Promise<void> {
  const timers = new Map<Site, () => Promise<number>>();
  await bench.together(bench.sites('berth', 'swarm'), async (site) => {
    const { lab } = site;
    await lab.docker(MANAGER, 'build', '--quiet', '--tag', LARGE_IMAGE, await writeContext(lab, MANAGER));
    await lab.docker(MANAGER, 'push', LARGE_IMAGE);
    const workload = site.workload(1, { image: LARGE_IMAGE, avoidsManager: true });
    await site.deploy(workload);
    const { host = '', info } = (await site.running(workload))[0] ?? {};
    const other = lab.engine(workersOf(lab).find((each) => each !== host) ?? '');
    const hasImage = async (): Promise<boolean> => (await other.listImages()).some(({ Id }) => Id === info?.Image);
    if (site.name === 'berth') await waitFor('Berth to pre-pull the image', hasImage, PRE_PULL_MS);
    timers.set(site, async () => {
      await lab.cut(host);
      return site.events.secondsToStarts(releaseOf(workload), 1, Date.now()).finally(() => lab.heal(host));
    });
  });
  await bench.together([...timers.keys()], async (site) => {
    const time = timers.get(site);
    if (time) bench.record('cut-image', site, await withSlowLinks(site.lab, ['br0'], time));
    await site.ready();
  });
}
