import { once } from 'node:events';
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { tmpdir } from 'node:os';
import { delimiter, join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { engineFolders } from '../../../agent/docker/storage.ts';
import { snapFindings } from '../../../agent/doctor/engine.ts';
import { examineHost } from '../../../agent/doctor/host.ts';
import { HostFiles } from '../../../agent/util/host-files.ts';

function scratch() {
  const folder = mkdtempSync(join(tmpdir(), 'berth-doctor-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  return folder;
}

test.runIf(process.platform === 'linux').each([
  ['iptables', true],
  ['nftables', false],
])("with Docker 29's %s backend and an empty iptables, its rules are said to be gone: %s", async (Driver, isGone) => {
  const folder = scratch();
  const engine = createServer(({ url }, response) => {
    // As Docker does, it leaves the backend out of the older APIs.
    const info = { DockerRootDir: folder, ...(url.startsWith('/v1.47') ? {} : { FirewallBackend: { Driver } }) };
    const bridge = { Options: { 'com.docker.network.bridge.enable_ip_masquerade': 'true' } };
    const version = { Version: '29.0.0', ApiVersion: '1.52', MinAPIVersion: '1.44' };
    response.end(JSON.stringify(url.includes('/info') ? info : url.includes('/networks') ? bridge : version));
  });
  await once(engine.listen(join(folder, 'docker.sock')), 'listening');
  onTestFinished(() => void engine.close());
  writeFileSync(join(folder, 'iptables'), '#!/bin/sh\n', { mode: 0o755 });
  vi.stubEnv('DOCKER_HOST', `unix://${folder}/docker.sock`);
  vi.stubEnv('PATH', `${folder}${delimiter}${process.env.PATH}`);
  onTestFinished(() => void vi.unstubAllEnvs());
  const findings = await examineHost(new AbortController().signal, folder);
  expect(findings).toContainEqual({ name: 'local engine' });
  expect(findings.some(({ name, problem }) => name === "Docker's rules" && problem)).toBe(isGone);
});

test("with the containerd image store, the folder of the host's containerd is looked at too", async () => {
  const root = scratch();
  const store = [['driver-type', 'io.containerd.snapshotter.v1']];
  const folders = (DriverStatus, Address = '/run/containerd/containerd.sock') =>
    engineFolders({ DockerRootDir: '/data/docker', DriverStatus, Containerd: { Address } }, new HostFiles(root));
  expect(await folders([['Backing Filesystem', 'extfs']])).toEqual(['/data/docker']);
  expect(await folders(store, '/var/run/docker/containerd/containerd.sock')).toEqual(['/data/docker']);
  expect(await folders(store)).toEqual(['/data/docker', '/var/lib/containerd']);
  mkdirSync(join(root, 'etc/containerd'), { recursive: true });
  const config = '#root = "/old"\nroot = "/data/containerd"\n[plugins.x]\n  root = "/other"\n';
  writeFileSync(join(root, 'etc/containerd/config.toml'), config);
  expect(await folders(store)).toEqual(['/data/docker', '/data/containerd']);
});

test("Docker from snap is a problem while it can't see the agent's folder", () => {
  const snap = { DockerRootDir: '/var/snap/docker/common/var-lib-docker' };
  expect(snapFindings(snap, '/var/lib/berth/agent')).toMatchObject([
    {
      problem: expect.stringContaining("can't see /var/lib/berth/agent"),
      remedy: expect.stringContaining('--data-dir'),
    },
  ]);
  expect(snapFindings(snap, '/var/snap/docker/common/berth/agent')).toEqual([]);
  expect(snapFindings({ DockerRootDir: '/var/lib/docker' }, '/var/lib/berth/agent')).toEqual([]);
});
