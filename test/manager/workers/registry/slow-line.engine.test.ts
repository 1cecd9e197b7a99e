import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { ROOT } from '../../../../scripts/checkout.ts';
import { HUB, lab } from '../../../support/lab.ts';

test('a registry with an IPv6 address is reached from a host without IPv6, though a connection takes a second', async () => {
  // The first answer to each connection's SYN is lost, and is sent again after a second.
  const rules = `add table ip slow-line
    add set ip slow-line seen { type inet_service; flags dynamic; }
    add chain ip slow-line input { type filter hook input priority 0; }
    add rule ip slow-line input tcp sport 5000 tcp dport != @seen add @seen { tcp dport } drop`;
  await lab.output('n2', ['nft', '-f', '-'], { input: rules });
  onTestFinished(() => lab.output('n2', ['nft', 'delete table ip slow-line']));
  const script = `
    const { Connections, inspectImage } = await import(process.argv[1]);
    const resolve = async () => [{ address: '${lab.address(HUB)}', family: 4 }, { address: '2001:db8::1', family: 6 }];
    const connections = new Connections({ insecureRegistries: ['registry.test:5000'], resolve });
    const { digest } = await inspectImage('registry.test:5000/box:1', { connections, mirrors: [], timeoutMs: 20000 });
    connections.close();
    console.log(digest);`;
  const module = join(ROOT, 'dist/manager/workers/registry/index.js');
  expect(await lab.output('n2', [process.execPath, '--input-type=module', '-e', script, module])).toMatch(/^sha256:/);
});
