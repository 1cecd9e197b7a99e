import type { TaskProbes } from '../../shared/protocol/doctor.ts';
import type { DockerClient } from '../docker/client.ts';
import { run, unlessRefused } from '../hooks/network/kernel/programs.ts';
import { PROBE_PORT } from '../hooks/network/layout.ts';

/** Time for TCP to send its first packet three times. */
const WAIT_MS = 4000;

/**
 * A program of its own, since Node can't open a socket in another namespace. Nothing listens on the port, so it is the
 * other task's kernel that answers, with a refusal.
 */
const KNOCK = `
const knock = (host) => new Promise((resolve) => {
  require('node:net').connect({ host, port: ${PROBE_PORT}, timeout: ${WAIT_MS} })
    .on('connect', () => resolve(true))
    .on('timeout', () => resolve(false))
    .on('error', ({ code }) => resolve(code === 'ECONNREFUSED'));
});
Promise.all(process.argv.slice(1).map(knock)).then((answers) => {
  process.stdout.write(JSON.stringify(answers), () => process.exit());
});`;

/** Which of the addresses answer a container, or the host. Null if the container's network can't be entered. */
export async function probeTasks(
  docker: () => DockerClient,
  { containerId, addresses }: TaskProbes[number],
): Promise<boolean[] | null> {
  const knock = ['-e', KNOCK, ...addresses];
  if (containerId === undefined) return JSON.parse(await run(process.execPath, knock));
  const namespace = (await docker().inspectContainer(containerId))?.NetworkSettings.SandboxKey;
  if (!namespace) return null;
  const answers = await run('nsenter', [`--net=${namespace}`, process.execPath, ...knock]).catch(unlessRefused);
  return answers === undefined ? null : JSON.parse(answers);
}
