import { writeFile } from 'node:fs/promises';
import { berthCommand } from '../checkout.ts';
import { started } from '../daemon.ts';
import { BOX_1, HUB, type Lab } from './lab.ts';

/** What `berth` and the examples need in order to work on the lab's cluster. */
export function clusterEnv(lab: Lab): NodeJS.ProcessEnv {
  return { BERTH_DATA_DIR: lab.path(HUB, 'srv/berth'), BERTH_LAB: lab.name, HELLO_IMAGE: BOX_1 };
}

/** Starts a manager on the hub, so that any host can be cut off, and joins every host to it. */
export async function startCluster(lab: Lab): Promise<void> {
  const env = clusterEnv(lab);
  const manager = lab.daemon(HUB, 'berth', berthCommand(['manager']), env);
  const answers = async (): Promise<boolean> => (await lab.run(HUB, berthCommand(['ls']), { env })).code === 0;
  await started(manager, lab.path(HUB, 'berth.log'), answers);

  const token = await lab.output(HUB, berthCommand(['token', 'agent']), { env });
  const agents = lab.hosts.map((host) => {
    const agentEnv = { BERTH_DATA_DIR: lab.path(host, 'srv/berth'), BERTH_JOIN: token };
    return { host, agent: lab.daemon(host, 'berth', berthCommand(['agent', '--name', host]), agentEnv) };
  });
  for (const { host, agent } of agents) {
    await started(agent, lab.path(host, 'berth.log'), async () => {
      const listing = await lab.output(HUB, berthCommand(['node', 'ls', '--json']), { env });
      const nodes = JSON.parse(listing) as { name: string; status: string }[];
      return nodes.some((node) => node.name === host && node.status === 'ready');
    });
  }
}

/** Writes the start-up file of the lab's shell, in which `berth` and `lab` are commands, and returns its path. */
export async function writeShellProfile(lab: Lab, labCommand: readonly string[]): Promise<string> {
  const quote = (words: readonly string[]): string =>
    words.map((word) => `'${word.replaceAll("'", "'\\''")}'`).join(' ');
  const file = lab.path(HUB, 'bashrc');
  const lines = [`berth() { ${quote(berthCommand([]))} "$@"; }`, `lab() { ${quote(labCommand)} "$@"; }`];
  await writeFile(file, [...lines, `PS1='(${lab.name}) \\w# '`, ''].join('\n'));
  return file;
}
