import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { Command } from 'commander';
import { expect, onTestFinished, test, vi } from 'vitest';
import { managerOptions, managerSettings } from '../../../cli/daemon/flags.ts';
import { listenAt } from '../../../manager/swarm-api/listen.ts';
import { SwarmSocket } from '../../../manager/swarm-api/swarm-socket.ts';
import { SWARM_SOCKET } from '../../../shared/model/swarm-socket.ts';
import { quiet, runManager, tempDir } from '../running.ts';
import { ask } from './ask.ts';

vi.mock('../../../manager/swarm-api/listen.ts', { spy: true });

const somePath = () => join(tempDir(), 'berth', 'swarm.sock');
const pings = async (path) => expect(await ask(path, '/_ping')).toMatchObject({ status: 200, body: 'OK' });

async function otherProgramAt(path) {
  const server = createServer((_, response) => response.end('other'));
  onTestFinished(() => void server.close());
  await once(server.listen(path), 'listening');
}

test('the socket is for its owner alone, and its folder outlasts a stop and a start', async () => {
  const [swarmSocket, dataDir] = [somePath(), tempDir()];
  const first = await runManager({ swarmSocket, dataDir });
  const folder = statSync(`${swarmSocket}.d`);
  expect([statSync(swarmSocket).mode & 0o777, folder.mode & 0o777]).toEqual([0o600, 0o700]);
  await first.stop();
  expect([existsSync(swarmSocket), existsSync(`${swarmSocket}.d/swarm.sock`)]).toEqual([false, false]);
  await runManager({ swarmSocket, dataDir });
  expect(statSync(`${swarmSocket}.d`).ino).toBe(folder.ino);
  await pings(swarmSocket);
  await pings(`${swarmSocket}.d/swarm.sock`);
});

test('a dead socket, and the empty folders that Docker makes for missing binds, are no obstacle', async () => {
  const swarmSocket = somePath();
  mkdirSync(swarmSocket, { recursive: true });
  mkdirSync(`${swarmSocket}.d`, { mode: 0o755 });
  const listenAndDie = `net.createServer().listen(process.argv[1], () => process.kill(process.pid, 'SIGKILL'))`;
  await once(spawn(process.execPath, ['-e', listenAndDie, `${swarmSocket}.d/swarm.sock`]), 'exit');
  expect(statSync(`${swarmSocket}.d/swarm.sock`).isSocket()).toBe(true);
  await runManager({ swarmSocket });
  await pings(swarmSocket);
  expect(statSync(`${swarmSocket}.d`).mode & 0o777).toBe(0o700);
});

test("a path that is another's is left as it is, and the manager says so and doesn't start", async () => {
  const folder = tempDir();
  const [live, program, file, full] = ['live', 'program', 'file', 'full'].map((name) => join(folder, name));
  await runManager({ swarmSocket: live });
  await otherProgramAt(program);
  mkdirSync(full);
  for (const path of [file, join(full, 'file')]) writeFileSync(path, 'kept');
  for (const swarmSocket of [live, program, file, full])
    await expect(runManager({ swarmSocket })).rejects.toThrow(
      /can't serve the Swarm API at .*--swarm-api another path/,
    );
  await pings(live);
  expect((await ask(program, '/')).body).toBe('other');
  for (const path of [file, join(full, 'file')]) expect(readFileSync(path, 'utf8')).toBe('kept');
});

test('of two managers that start together, at most one gets the socket', async () => {
  const swarmSocket = somePath();
  const results = await Promise.allSettled([runManager({ swarmSocket }), runManager({ swarmSocket })]);
  const started = results.filter(({ status }) => status === 'fulfilled');
  expect(started.length).toBeLessThan(2);
  expect(existsSync(swarmSocket)).toBe(started.length === 1);
});

test('stopping leaves a socket that has taken the place of its own', async () => {
  const swarmSocket = somePath();
  const manager = await runManager({ swarmSocket });
  rmSync(swarmSocket);
  await otherProgramAt(swarmSocket);
  await manager.stop();
  expect((await ask(swarmSocket, '/')).body).toBe('other');
});

test.each([
  ['info', Object.assign(new Error('permission denied'), { code: 'EACCES' })],
  ['warn', new Error('another manager is listening there')],
])('a manager that can not have the default path goes on without it, and logs that as %s', async (level, error) => {
  vi.mocked(listenAt).mockRejectedValueOnce(error);
  const log = { ...quiet, [level]: vi.fn() };
  const swarmSocket = new SwarmSocket(log);
  await swarmSocket.open(SWARM_SOCKET);
  await swarmSocket.close();
  expect(log[level]).toHaveBeenCalledWith({}, expect.stringContaining(error.message));
});

test('the flag takes a path or off', () => {
  const read = (...args) => {
    const command = new Command().exitOverride().configureOutput({ writeErr() {} });
    for (const option of managerOptions()) command.addOption(option);
    return managerSettings(command.parse(args, { from: 'user' }).opts()).swarmSocket;
  };
  expect(read()).toBe('/run/berth/swarm.sock');
  expect(read('--swarm-api', 'off')).toBeUndefined();
  expect(read('--swarm-api', 'unix:///a/b.sock')).toBe('/a/b.sock');
  for (const text of ['', '/run/', 'tcp://0.0.0.0:2375']) expect(() => read('--swarm-api', text)).toThrow('or off');
  expect(() => read('--swarm-api', `/${'a'.repeat(90)}`)).toThrow('at most 90 bytes');
});
