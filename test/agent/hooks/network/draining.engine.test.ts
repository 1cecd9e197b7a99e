import { afterAll, expect, test } from 'vitest';
import { eventually } from '../../../support/eventually.ts';
import { HUB, lab } from '../../../support/lab.ts';
import { ask, begin, endProbes, get, sh, udp } from './lab.ts';

const DRAINING = new URL('../../../../dist/agent/hooks/network/draining.js', import.meta.url);
const [server, unused] = [lab.address('n1'), '192.0.2.1'];

/** Asks conntrack on n1. */
async function isDrained(...addresses) {
  const script = `const { awaitDrained } = await import('${DRAINING}');
    console.log(await awaitDrained(process.argv.slice(1), new AbortController().signal));`;
  return JSON.parse(await lab.output('n1', [process.execPath, '--input-type=module', '-e', script, ...addresses]));
}

afterAll(endProbes);

test('an address is drained once its connections have ended, and not while one is open or after a datagram', async () => {
  await sh('n1', 'conntrack -F');
  await begin('n1', 'echo', { name: 'n1', port: 9000 });
  const connection = await begin(HUB, 'talk', { host: server, port: 9000 });
  expect(await Promise.all([isDrained(unused), isDrained(unused, server)])).toEqual([true, false]);
  // conntrack refuses this address, and a failed listing doesn't prove that it is drained.
  expect(await isDrained('::1')).toBe(false);
  await connection.kill();
  await ask(HUB, get(server, 9000));
  await eventually(() => isDrained(server));
  await ask(HUB, udp(server, 9000));
  expect(await isDrained(server)).toBe(false);
});
