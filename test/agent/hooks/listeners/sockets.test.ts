import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { ContainerSockets } from '../../../../agent/hooks/listeners/sockets.ts';

test("the kernel's listeners are found, and its connections are not", async () => {
  const [server, udp, client] = [createServer().listen(0, '127.0.0.1'), createSocket('udp4'), createSocket('udp4')];
  await Promise.all([once(server, 'listening'), once(udp.bind(0, '127.0.0.1'), 'listening')]);
  const connection = connect(server.address().port, '127.0.0.1');
  client.connect(udp.address().port, '127.0.0.1');
  await Promise.all([once(connection, 'connect'), once(client, 'connect')]);
  onTestFinished(() => {
    connection.destroy();
    for (const each of [server, udp, client]) each.close();
  });

  const sockets = await new ContainerSockets('/proc/self', '').read(true);
  expect(sockets).toContainEqual({ port: `${server.address().port}/tcp`, isLoopback: true });
  expect(sockets).toContainEqual({ port: `${udp.address().port}/udp`, isLoopback: true });
  expect(sockets.map(({ port }) => port)).not.toContain(`${client.address().port}/udp`);
  await expect(new ContainerSockets('/proc/self', 'another').read(true)).rejects.toThrow("not the container's");
});

test('IPv6 loopback is told from other addresses, and a list is read again only if its count changes', async () => {
  const folder = mkdtempSync(join(tmpdir(), 'proc-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  mkdirSync(join(folder, 'net'));
  const write = (name, text) => writeFileSync(join(folder, name), text);
  const listen = (...addresses) => {
    write('net/sockstat6', `TCP6: inuse ${addresses.length}\nUDP6: inuse 0\n`);
    const rows = addresses.map(
      (address, at) => `   ${at}: ${address.padStart(32, '0')}:0050 ${'0'.repeat(32)}:0000 0A 0\n`,
    );
    write('net/tcp6', `  sl  local_address\n${rows.join('')}`);
  };
  write('cgroup', '0::/docker/abc\n');
  write('net/sockstat', 'TCP: inuse 0 orphan 0\nUDP: inuse 0 mem 0\n');
  const sockets = new ContainerSockets(folder, 'abc');
  const loopbacks = async (isThorough) => (await sockets.read(isThorough)).map(({ isLoopback }) => isLoopback);

  listen('0', '01000000', 'FFFF00000100007F', 'FFFF00000100000A', '000000FD00000000000000000100007F');
  expect(await loopbacks(false)).toEqual([false, true, true, false, false]);
  listen('01000000');
  expect(await loopbacks(false)).toEqual([true]);
  listen('0');
  expect([await loopbacks(false), await loopbacks(true)]).toEqual([[true], [false]]);
});
