import { afterAll, expect, test } from 'vitest';
import { eventually } from '../../../support/eventually.ts';
import { HUB, lab } from '../../../support/lab.ts';
import { ask, begin, endProbes, get, sh, udp } from './lab.ts';

const QUIET = new URL('../../../../dist/agent/hooks/network/draining.js', import.meta.url);
const [server, unused] = [lab.address('n1'), '192.0.2.1'];

/** As n1's kernel has it. */
async function isQuiet(...addresses) {
  const script = `const { awaitQuiet } = await import('${QUIET}');
    console.log(await awaitQuiet(process.argv.slice(1), new AbortController().signal));`;
  return JSON.parse(await lab.output('n1', [process.execPath, '--input-type=module', '-e', script, ...addresses]));
}

afterAll(endProbes);

test('an address is quiet once its connections have ended, and not while one is open or after a datagram', async () => {
  await sh('n1', 'conntrack -F');
  await begin('n1', 'echo', { name: 'n1', port: 9000 });
  const connection = await begin(HUB, 'talk', { host: server, port: 9000 });
  expect(await Promise.all([isQuiet(unused), isQuiet(unused, server)])).toEqual([true, false]);
  // conntrack refuses this one, and a look that fails is no proof.
  expect(await isQuiet('::1')).toBe(false);
  await connection.kill();
  await ask(HUB, get(server, 9000));
  await eventually(() => isQuiet(server));
  await ask(HUB, udp(server, 9000));
  expect(await isQuiet(server)).toBe(false);
});
