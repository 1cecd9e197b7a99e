// `clear-node.js DATA_DIR [FLAGS OF berth up]`: takes a stopped node's containers, devices and rules off this machine.
// Unlike `berth uninstall`, it keeps the node in its cluster, so that the next `berth up` brings its stacks back.
// `npm start` runs it as a program of its own, with the user and the environment that the agent had.

import { parseArgs } from 'node:util';
import { clearHost, hasJoined, listOnEngine } from '../agent/index.ts';
import { keepNodeFiles, restoreNodeFiles } from '../cli/install/host-files.ts';
import { agentFolder } from '../shared/util/data-dir.ts';
import { Refusal } from '../shared/util/errors.ts';
import { lockFolder } from '../shared/util/lock.ts';
import type { Log } from '../shared/util/log.ts';
import { someNames } from '../shared/util/text.ts';
import { main } from './process.ts';

const TIMEOUT_MS = 100_000;

async function isInUse(dataDir: string): Promise<boolean> {
  try {
    await (await lockFolder(agentFolder(dataDir), 'agent'))();
    return false;
  } catch (error) {
    if (error instanceof Refusal) return true;
    throw error;
  }
}

await main(async () => {
  const [dataDir = '', ...args] = process.argv.slice(2);
  // A second `npm start` fails on the first one's data directory, and must leave that node alone.
  if (!(await hasJoined(dataDir)) || (await isInUse(dataDir))) return 0;

  const services = (await listOnEngine(dataDir)).running.map(({ service }) => service);
  if (services.length > 0) {
    console.log(`Stopping ${someNames(services)} and removing their containers. Your stacks and volumes are kept,`);
    console.log('and the next `npm start` runs them again.');
  }
  const { config } = parseArgs({ args, options: { config: { type: 'string' } }, strict: false }).values;
  const warn = (fields: object, message: string): void => {
    if (!('probe' in fields)) console.error(`warning: ${message}`);
  };
  const log: Log = { debug: () => undefined, info: () => undefined, warn, error: warn };
  await keepNodeFiles(dataDir);
  try {
    await clearHost({ dataDir, config: typeof config === 'string' ? config : undefined, log }, TIMEOUT_MS);
  } finally {
    await restoreNodeFiles(dataDir);
  }
  return 0;
});
