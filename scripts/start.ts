// `npm start [-- FLAGS OF berth up]`: a one-node cluster that runs examples/hello until Ctrl-C.

import { existsSync, mkdirSync, rmSync, statSync } from 'node:fs';
import { join, relative } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import Docker from 'dockerode';
import { restoreNodeFiles } from '../cli/install/host-files.ts';
import type { TaskView } from '../shared/api/schemas.ts';
import { importBusybox } from './busybox.ts';
import { berthCommand, HELLO_FILE, ROOT } from './checkout.ts';
import { detach, endOfLog, tied } from './daemon.ts';
import { answers, DEFAULT_SOCKET, provideEngine } from './engine.ts';
import { asRoot, install, isInstalled, isOnPath, isRoot, NODE_PROGRAMS } from './packages.ts';
import { attach, hasExited, main, type Result, run, STOP_SIGNALS, terminate, waitFor } from './process.ts';

const STATE = join(ROOT, '.berth');
const DATA_DIR = join(STATE, 'data');
const LOG = join(STATE, 'berth.log');
const CLEAR_NODE = join(ROOT, 'dist/scripts/clear-node.js');
const STACK = 'hello';
const IMAGE = 'berth-hello:local';
const DEPLOY_TIMEOUT_MS = 120_000;

// The user's own BERTH_TOKEN must not point the clean-up at their real cluster.
const inherited = Object.entries(process.env).filter(([name]) => !name.startsWith('BERTH_'));
const env: NodeJS.ProcessEnv = { ...Object.fromEntries(inherited), BERTH_DATA_DIR: DATA_DIR };
const exitSteps: (() => Promise<void>)[] = [];
let isStopping = false;
let isClear = true;

function berth(...args: string[]): Promise<Result> {
  return run(berthCommand(args), { env, detached: true });
}

/** Root is only needed for the engine, so that `berth` in another terminal works without it. */
function whoRunsBerth(): { uid?: number; gid?: number } {
  const uid = process.env.BERTH_START_UID;
  return uid ? { uid: Number(uid), gid: statSync(DEFAULT_SOCKET).gid } : {};
}

async function makeImage(engine: Docker): Promise<void> {
  if (process.platform !== 'linux') return;
  if (isOnPath('apt-get')) await install(['busybox']);
  if (!(await isInstalled('busybox'))) return;
  const images = await engine.listImages({ filters: { reference: [IMAGE] } });
  if (images.length === 0) await importBusybox(engine, IMAGE, STACK);
  env.HELLO_IMAGE = IMAGE;
  // The engine refuses if a container that is not this run's still uses the image.
  exitSteps.push(() =>
    engine
      .getImage(IMAGE)
      .remove()
      .catch(() => undefined),
  );
}

async function answeringUrl(tasks: TaskView[]): Promise<string | undefined> {
  const host = /^(tcp|ssh):/.test(env.DOCKER_HOST ?? '') ? new URL(env.DOCKER_HOST ?? '').hostname : '127.0.0.1';
  const port = tasks.find((task) => task.state === 'running')?.ports[0]?.published;
  if (port === undefined) return undefined;
  const url = `http://${host}:${port}/`;
  const page = await fetch(url, { method: 'HEAD', signal: AbortSignal.timeout(2000) }).catch(() => undefined);
  return page?.ok ? url : undefined;
}

/** `berth rm` returns once the containers have stopped, and the agent removes them a moment later. */
async function removeStack(engine: Docker): Promise<void> {
  const listing = await berth('ps', STACK, '--all', '--json');
  const removal = await berth('rm', STACK);
  if (removal.code !== 0) return console.error(removal.stderr.trim());
  const ids = new Set((listing.code === 0 ? (JSON.parse(listing.stdout) as TaskView[]) : []).map(({ id }) => id));
  const areGone = async (): Promise<boolean> =>
    !(await engine.listContainers({ all: true })).some(({ Labels }) => ids.has(Labels['berth.task'] ?? ''));
  await waitFor('its containers to be removed', areGone).catch((error: Error) => console.error(error.message));
}

/** An agent that stops leaves its containers and the cluster network running, which a trial run must not. */
async function clearNode(args: string[]): Promise<void> {
  const command = [process.execPath, CLEAR_NODE, DATA_DIR, ...args] as const;
  const { code, stdout, stderr } = await run(command, { env, detached: true, ...whoRunsBerth() });
  process.stdout.write(stdout);
  process.stderr.write(stderr);
  if (code === 0) return;
  console.error('Containers, devices or firewall rules may be left. Run `npm start` and stop it again to remove them.');
  isClear = false;
}

async function serve(engine: Docker, args: string[]): Promise<void> {
  // An earlier run's lines would be quoted as this one's failure, and its file may be root's.
  rmSync(LOG, { force: true });
  // A run that was killed while it cleared the machine has left the node's identity aside.
  await restoreNodeFiles(DATA_DIR);
  exitSteps.push(() => clearNode(args));
  const up = detach(tied(berthCommand(['up', '-f', HELLO_FILE, ...args])), LOG, { env, ...whoRunsBerth() });
  exitSteps.push(async () => {
    // If ours is gone, whatever answers on the data directory is another run's.
    if (hasExited(up)) return;
    console.log(`\nRemoving the stack "${STACK}"`);
    await removeStack(engine);
    await terminate(up, 'SIGTERM');
  });
  const checkUp = (): void => {
    if (hasExited(up)) throw new Error(`\`berth up\` exited; ${endOfLog(LOG)}`);
  };

  let tasks: TaskView[] = [];
  const probe = async (): Promise<string | boolean | undefined> => {
    checkUp();
    const { code, stdout } = await berth('ps', STACK, '--json');
    tasks = code === 0 ? JSON.parse(stdout) : [];
    return isStopping || answeringUrl(tasks);
  };
  const url = await waitFor('the example to answer', probe, DEPLOY_TIMEOUT_MS).catch((error: Error) => {
    throw new Error([error.message, ...tasks.flatMap((task) => task.reason ?? [])].join('\n'));
  });
  if (isStopping) return;
  console.log(`
The example answers at ${url}

In another terminal, in this folder:
  export BERTH_DATA_DIR=${relative(ROOT, DATA_DIR)}
  npx berth ps
  npx berth scale ${STACK}_web=4

The log is ${relative(ROOT, LOG)}. Ctrl-C removes the example, the containers and the cluster network.
Stacks that you deploy keep their volumes, and run again at the next start.`);
  while (!isStopping) {
    checkUp();
    await sleep(100);
  }
}

await main(async () => {
  const args = process.argv.slice(2);
  const engine = new Docker();
  mkdirSync(STATE, { recursive: true });
  const hasEngine = await answers(engine);
  if (!hasEngine) {
    if (env.DOCKER_HOST) throw new Error(`no Docker engine answers at DOCKER_HOST (${env.DOCKER_HOST})`);
    if (process.platform !== 'linux') throw new Error('no Docker engine answers; start one and try again');
    if (!isRoot()) {
      const why = existsSync(DEFAULT_SOCKET) ? `You can't use ${DEFAULT_SOCKET}` : 'No Docker engine is running';
      console.error(`${why}, so this goes on as root`);
      const again = [process.execPath, ...process.argv.slice(1)];
      return attach(asRoot(['env', `BERTH_START_UID=${process.getuid?.()}`, ...again]));
    }
  }

  // These stay in place: on Ctrl-C the terminal sends a signal, and npm passes on a second.
  for (const signal of STOP_SIGNALS) {
    process.on(signal, () => {
      isStopping = true;
    });
  }
  try {
    if (!hasEngine) await provideEngine(engine, join(STATE, 'engine'), (step) => exitSteps.push(step));
    // Only root can join the cluster network, so nobody else needs its tools.
    if (!isStopping && isRoot() && !env.BERTH_START_UID && isOnPath('apt-get')) await install(NODE_PROGRAMS);
    if (!isStopping) await makeImage(engine);
    if (!isStopping) await serve(engine, args);
  } finally {
    for (const step of exitSteps.reverse()) await step();
  }
  return isClear ? 0 : 1;
});
