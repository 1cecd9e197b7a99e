import { once } from 'node:events';
import { createServer } from 'node:http';
import { text } from 'node:stream/consumers';
import { expect, onTestFinished, test, vi } from 'vitest';
import { dockerEngine } from '../../../agent/docker/docker-engine.ts';
import { systemClock } from '../../../shared/util/clock.ts';
import { OWNER, task } from '../support/builders.ts';
import { tree } from '../support/tree.ts';

const plugin = (Name, Enabled, type) => ({ Name, Enabled, Config: { Interface: { Types: [type] } } });
const ANSWERS = {
  version: { ApiVersion: '1.41', Version: '20.10.24', Os: 'linux', Arch: 'amd64' },
  info: {
    SystemTime: '2001-09-09T01:46:40Z',
    Plugins: { Volume: ['local'] },
    GenericResources: [
      { NamedResourceSpec: { Kind: 'fpga', Value: 'a' } },
      { NamedResourceSpec: { Kind: 'fpga', Value: 'b' } },
      { DiscreteResourceSpec: { Kind: 'ssd', Value: 3 } },
    ],
    RegistryConfig: { Mirrors: ['https://me:secret@mirror.test/'] },
  },
  plugins: [plugin('nfs:latest', true, 'docker.volumedriver/1.0'), plugin('off:latest', false, 'docker.logdriver/1.0')],
  networks: [],
  json: { Config: { Labels: null } },
  create: { Id: 'id' },
};

/** A session with a server that records what it is sent. No engine here has a GPU to take these requests. */
async function connect() {
  const socketPath = `${tree().root}/engine.sock`;
  const requests = [];
  const server = createServer(async (request, response) => {
    const { pathname, searchParams } = new URL(request.url, 'http://engine');
    const answer = ANSWERS[pathname.split('/').at(-1)];
    requests.push({ query: Object.fromEntries(searchParams), body: await text(request) });
    if (answer) response.end(JSON.stringify(answer));
    else response.flushHeaders();
  });
  await once(server.listen(socketPath), 'listening');
  const closing = new AbortController();
  onTestFinished(() => {
    closing.abort();
    server.close();
  });
  const session = await dockerEngine(systemClock, { socketPath, host: undefined }).connect(
    OWNER,
    { lost: vi.fn() },
    closing.signal,
  );
  async function create(container, rest) {
    await session.create(task('a', container, rest));
    return { ...JSON.parse(requests.at(-1).body), query: requests.at(-1).query };
  }
  return { session, create };
}

test.each([undefined, 'nvidia'])(
  'a task gets exactly its GPUs, whatever its environment says (runtime %s)',
  async (runtime) => {
    const { create } = await connect();
    const gpus = { ids: ['GPU-a', 'MIG-b'], capabilities: ['compute', 'gpu'], options: { a: 'b' } };
    const { Env, HostConfig } = await create({ runtime, environment: { NVIDIA_VISIBLE_DEVICES: 'all' } }, { gpus });
    expect(Env).toEqual(['NVIDIA_VISIBLE_DEVICES=GPU-a,MIG-b']);
    expect(HostConfig.Runtime).toBe(runtime);
    expect(HostConfig.DeviceRequests).toEqual([
      { Driver: 'nvidia', DeviceIDs: ['GPU-a', 'MIG-b'], Capabilities: [['gpu', 'compute']], Options: { a: 'b' } },
    ]);
  },
);

test('a CDI name is a request, a path is a mapping, and the platform is in the query', async () => {
  const { create } = await connect();
  const devices = [{ source: 'vendor.test/tpu=0' }, { source: '/dev/a=b', permissions: 'r' }];
  const { Env, HostConfig, query } = await create({ devices, platform: 'linux/arm64' });
  expect(HostConfig.DeviceRequests).toEqual([{ Driver: 'cdi', DeviceIDs: ['vendor.test/tpu=0'] }]);
  expect(HostConfig.Devices).toEqual([{ PathOnHost: '/dev/a=b', PathInContainer: '/dev/a=b', CgroupPermissions: 'r' }]);
  expect([Env, query.platform]).toEqual([[], 'linux/arm64']);
});

test("an enabled plugin counts before its first use, and a mirror's login is not passed on", async () => {
  expect((await connect()).session.facts).toMatchObject({
    plugins: { volume: ['local', 'nfs:latest'], network: [], log: [] },
    mirrors: ['https://mirror.test/'],
  });
});

test("the engine's generic resources are counts or ids", async () => {
  expect((await connect()).session.facts.genericResources).toEqual({ fpga: ['a', 'b'], ssd: 3 });
});

test("a Jetson's GPU is asked for by its index", async () => {
  const { create } = await connect();
  const gpus = { ids: ['0b0b0b0b-1111-5222-8333-000000000001'], capabilities: ['gpu'] };
  const { Env, HostConfig } = await create({ runtime: 'nvidia' }, { gpus });
  expect([Env, HostConfig.DeviceRequests[0].DeviceIDs]).toEqual([['NVIDIA_VISIBLE_DEVICES=0'], ['0']]);
});
