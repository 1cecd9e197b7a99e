import { readFileSync } from 'node:fs';
import { expect, onTestFinished, test, vi } from 'vitest';
import { gpuFindings } from '../../../../agent/doctor/gpus.ts';
import { nvidiaNodes } from '../../../../agent/hooks/gpus/nvidia.ts';
import { untilPasses } from '../../../support/eventually.ts';
import { OWNER, task } from '../../support/builders.ts';
import { tree } from '../../support/tree.ts';

// No machine here has a GPU, so the toolkit, systemd and the engine are stand-ins.
const SLICE = '/proc/driver/nvidia/capabilities/gpu1/mig/gi2/access';
const gpus = (...ids) => ({ gpus: { ids, capabilities: ['gpu'] } });
const sourcesOf = ({ container }) => container.devices?.map(({ source }) => source);

function machine(HostConfig = {}) {
  const host = tree({
    ...Object.fromEntries(['ctl', '0', '1', '-caps/nvidia-cap156'].map((name) => [`/dev/nvidia${name}`, ''])),
    [SLICE]: 'DeviceFileMinor: 156\nDeviceFileMode: 292\n',
    '/scope': 'DevicePolicy=strict\nDeviceAllow=/dev/char/1:3 rwm\n',
  });
  host.write({
    '/bin/nvidia-container-cli': {
      script: `[ "$1 $2" = "--load-kmods list" ] || exit 1
        printf '/dev/nvidiactl\\n/dev/nvidia-modeset\\n'
        case $3 in
          --device=GPU-b) echo /dev/nvidia1;;
          --device=MIG-c) printf '/dev/nvidia1\\n${SLICE}\\n';;
          --device=all) echo /dev/dxg;;
          *) echo unknown device >&2; exit 1;;
        esac`,
    },
    '/bin/systemctl': {
      script: `[ $1 = show ] && exec cat ${host.root}/scope
        [ "$1 $2 $3" = "set-property --runtime docker-c1.scope" ] && shift 3 && printf '%s\\n' "$@" >>${host.root}/scope`,
    },
  });
  vi.stubEnv('PATH', `${host.root}/bin:${process.env.PATH}`);
  onTestFinished(() => vi.unstubAllEnvs());
  const api = {
    info: async () => ({ CgroupDriver: 'systemd' }),
    listContainers: async () => [{ Id: 'c1', Labels: { 'berth.service': 'demo_llm' } }],
    inspectContainer: async () => ({ HostConfig }),
  };
  const log = { warn: vi.fn() };
  return { ...host, api, log, hook: nvidiaNodes(host.files, { log, docker: () => api, owner: OWNER }) };
}

test.each([
  ['GPU-b', ['/dev/nvidiactl', '/dev/nvidia1']],
  ['MIG-c', ['/dev/nvidiactl', '/dev/nvidia1', '/dev/nvidia-caps/nvidia-cap156']],
  ['0b0b0b0b-1111-5222-8333-000000000001', undefined],
])('a task with %s is created with the nodes %j, each once', async (id, nodes) => {
  const { hook, log } = machine();
  const prepared = await hook.prepare(task('a', {}, gpus(id)));
  expect(sourcesOf(prepared)).toEqual(nodes);
  expect(await hook.prepare(prepared)).toEqual(prepared);
  expect(log.warn).not.toHaveBeenCalled();
});

test("a toolkit that fails is logged, and doesn't hold the task back", async () => {
  const { hook, log } = machine();
  const assigned = task('a', {}, gpus('GPU-x'));
  expect(await hook.prepare(assigned)).toBe(assigned);
  expect(log.warn).toHaveBeenCalledWith({ task: 'a' }, expect.stringContaining('unknown device'));
});

test("a container is not started again with a node that has become another card's", async () => {
  const startWith = (...paths) =>
    machine({ Devices: paths.map((PathOnHost) => ({ PathOnHost })) }).hook.prepare(
      task('a', {}, gpus('GPU-b')),
      undefined,
      { id: 'c1' },
    );
  await startWith();
  await startWith('/dev/nvidiactl', '/dev/nvidia1');
  await expect(startWith('/dev/nvidia0')).rejects.toMatchObject({
    kind: 'refused',
    message: '/dev/nvidia0 is no longer its GPU',
  });
});

test('under WSL the toolkit is asked for all GPUs, and CUDA for the granted one', async () => {
  const { hook, write } = machine();
  write({ '/dev/dxg': '', '/dev/nvidiactl': null });
  expect(await hook.prepare(task('a', {}, gpus('GPU-b')))).toMatchObject({
    gpus: { ids: ['all'] },
    container: { environment: { CUDA_VISIBLE_DEVICES: 'GPU-b' }, devices: [{ source: '/dev/dxg' }] },
  });
});

test.each(['engineFound', 'afterStart'])(
  "the doctor names a running container whose GPU systemd doesn't know of, until %s has told systemd",
  async (moment) => {
    const { hook, api, files, root } = machine({ DeviceRequests: [{ Driver: 'nvidia', DeviceIDs: ['GPU-b'] }] });
    expect(await gpuFindings(api, files)).toMatchObject([{ problem: expect.stringContaining('GPUs of demo_llm') }]);
    hook[moment](task('a', {}, gpus('GPU-b')));
    await untilPasses(() => expect(readFileSync(`${root}/scope`, 'utf8')).toContain('DeviceAllow=/dev/nvidia1 rw'));
    expect(await gpuFindings(api, files)).toEqual([]);
  },
);

test.each(['DevicePolicy=auto\n', 'DevicePolicy=strict\nDeviceAllow=/dev/char/195:255 rwm\n'])(
  'a container whose scope has %j is safe',
  async (scope) => {
    const { api, files, write } = machine({ DeviceRequests: [{ Driver: 'nvidia', DeviceIDs: ['GPU-b'] }] });
    write({ '/scope': scope });
    expect(await gpuFindings(api, files)).toEqual([]);
  },
);
