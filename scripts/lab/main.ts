// `npm run lab [-- COMMAND]`
import { once } from 'node:events';
import type { AddressInfo } from 'node:net';
import { berthCommand } from '../checkout.ts';
import { asRoot, install, isRoot, LAB_PROGRAMS } from '../packages.ts';
import { attach, main } from '../process.ts';
import { clusterEnv, startCluster, writeShellProfile } from './cluster.ts';
import { LAB_ENGINE } from './engines.ts';
import { pushImage, referenceOf } from './images/push.ts';
import { IMAGE_NAMES, type ImageName } from './images/recipes.ts';
import { BOX_1, BOX_2, HUB, Lab } from './lab.ts';

const SELF = [process.execPath, ...process.argv.slice(1, 2)];
const NAME = process.env.BERTH_LAB ?? 'lab';

function usage(prefix: string): string {
  return [
    ['berth ARGUMENTS…', 'run berth on the cluster'],
    ['on HOST COMMAND…', 'run a command on n1, n2, … or hub, as in: on n1 docker ps'],
    ['forward HOST PORT [LOCAL]', "bring a host's port to this machine's 127.0.0.1, for a browser"],
    ['images NAME…', `put real programs into the registry: ${IMAGE_NAMES.join(', ')}`],
    ['cut HOST', 'unplug a host'],
    ['heal HOST', 'plug it back in'],
    ['up [HOSTS]', 'start the lab, with 3 hosts by default; on a terminal, open a shell in it'],
    ['down', 'end the lab and remove all that it made'],
  ]
    .map(([command = '', effect]) => `  ${prefix} ${command.padEnd(26)} ${effect}`)
    .join('\n');
}

async function up(lab: Lab, hostCount: number): Promise<number> {
  if (!lab.isUp) {
    await install(LAB_PROGRAMS);
    await Lab.up(lab.name, hostCount);
    await startCluster(lab).catch(async (error: Error) => {
      await lab.down();
      throw error;
    });
  }
  console.log(`The lab is up: a manager on the hub, and ${lab.hosts.map((host) => `${host} (${lab.address(host)})`).join(', ')}.
They run Docker ${lab.engineName}, and have no way out to the internet.
The registry has ${BOX_1} and ${BOX_2}, both busybox, and \`images\` adds more.
Each host's logs are in ${lab.dir}/HOST.

${usage('npm run lab --')}
`);
  if (!process.stdin.isTTY) {
    console.log('Try: npm run lab -- berth deploy -f examples/hello/compose.yaml');
    return 0;
  }
  console.log(`This shell is on the lab's network, so the hosts' ports answer here. \`berth\` and \`lab\` are commands in it. Try:
  berth deploy -f examples/hello/compose.yaml
  berth ps
  lab cut n2
`);
  const profile = await writeShellProfile(lab, SELF);
  const { INIT_CWD: _, ...env } = lab.env(HUB, clusterEnv(lab));
  await attach(lab.onNetwork(['bash', '--rcfile', profile]), env);
  console.log('The lab is still up. `npm run lab` returns to it, and `npm run lab down` removes it.');
  return 0;
}

async function forward(lab: Lab, host: string, port: number, localPort: number): Promise<number> {
  const relay = await lab.forward(host, port, localPort);
  console.log(`http://127.0.0.1:${(relay.address() as AddressInfo).port}/ reaches ${host}:${port} until Ctrl-C`);
  await once(relay, 'close');
  return 0;
}

async function addImages(lab: Lab, names: ImageName[]): Promise<void> {
  lab.requireUp();
  for (const name of names) {
    await pushImage(lab, name);
    console.log(referenceOf(name));
  }
}

function isImageName(text: string): text is ImageName {
  return IMAGE_NAMES.some((name) => name === text);
}

function isPort(text: string | undefined): boolean {
  return /^\d+$/.test(text ?? '') && Number(text) <= 65535;
}

/** The action that the arguments ask for, if they make sense. */
function parse(lab: Lab, [command = 'up', ...args]: string[]): (() => Promise<unknown>) | undefined {
  const [host = '', second, ...rest] = args;
  const cwd = process.env.INIT_CWD;
  const envOn = (name: string): NodeJS.ProcessEnv => lab.env(name, clusterEnv(lab));
  if (command === 'up' && /^\d*$/.test(args.join(' '))) return () => up(lab, Number(args[0] ?? 3));
  if (command === 'down' && args.length === 0) return () => lab.down();
  if (command === 'images' && args.length > 0 && args.every(isImageName)) return () => addImages(lab, args);
  if (command === 'cut' && args.length === 1) return () => lab.cut(host);
  if (command === 'heal' && args.length === 1) return () => lab.heal(host);
  if (command === 'berth') return () => attach(lab.command(HUB, berthCommand(args), cwd), envOn(HUB));
  if (command === 'on' && second) return () => attach(lab.command(host, [second, ...rest], cwd), envOn(host));
  if (command === 'forward' && isPort(second) && rest.length <= 1 && rest.every(isPort)) {
    return () => forward(lab, host, Number(second), Number(rest[0] ?? 0));
  }
  return undefined;
}

await main(async () => {
  const args = process.argv.slice(2);
  const action = parse(new Lab(NAME), args);
  if (!action) {
    console.error(`Usage, with BERTH_LAB=NAME to keep several labs apart:\n${usage('npm run lab --')}`);
    return ['help', '--help', '-h'].includes(args[0] ?? '') ? 0 : 2;
  }
  if (process.platform !== 'linux') throw new Error('the lab needs Linux; elsewhere, use the Vagrantfile');
  if (!isRoot()) {
    const kept = [
      `BERTH_LAB=${NAME}`,
      `INIT_CWD=${process.env.INIT_CWD ?? process.cwd()}`,
      `LAB_ENGINE=${LAB_ENGINE}`,
      `DEBIAN_MIRROR=${process.env.DEBIAN_MIRROR ?? ''}`,
    ];
    return attach(asRoot(['env', ...kept, ...SELF, ...args]));
  }
  const code = await action();
  return typeof code === 'number' ? code : 0;
});
