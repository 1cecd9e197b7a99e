// A stack with a web server on the VM and one on the lab's n1, and the checks of the network between the two.
import { expect, onTestFinished } from 'vitest';
import { VM_ADDRESS } from '../../scripts/vm/disk.ts';
import { capture, endProbes } from '../agent/hooks/network/lab.ts';
import { BOX_1, httpGet, idle, lab } from '../support/lab.ts';
import { pinnedTo } from '../support/stacks.ts';
import { patiently } from './support.ts';

/** Its page /long takes many packets of the full size. */
export function server(node, port, image = BOX_1) {
  const pages = `mkdir -p /www; echo ${node} >/www/index.html; yes readable | head -n 20000 >/www/long`;
  return { image, command: idle(`${pages}; httpd -h /www`), ports: [`${port}:80`], deploy: pinnedTo(node) };
}

export const PAIR = { services: { onvm: server('vm', 8081), onlab: server('n1', 8082) } };

/** Each task reaches the other by name, and both published ports answer on both nodes. */
export async function expectTraffic(client) {
  for (const address of [VM_ADDRESS, lab.address('n1')]) {
    await patiently(async () => expect(await httpGet(`http://${address}:8081/`)).toBe('vm'));
    await patiently(async () => expect(await httpGet(`http://${address}:8082/`)).toBe('n1'));
  }
  const fetches = async (from, to) =>
    expect(await client.exec(`pair_${from}`, `timeout 60 wget -qO- http://${to}/long | wc -l`)).toBe('20000');
  await patiently(() => fetches('onvm', 'onlab'));
  await patiently(() => fetches('onlab', 'onvm'));
}

export async function expectEncrypted(client) {
  await expectTraffic(client);
  expect((await client.node('vm')).network).toMatchObject({ encryption: 'on' });
  onTestFinished(endProbes);
  const wire = await capture('vm', `udp and host ${lab.address('n1')} and greater 1000`);
  await client.exec('pair_onlab', 'wget -qO /dev/null http://onvm/long');
  expect(await wire.until((text) => text.length > 100_000)).not.toContain('readable');
}
