import { gzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { devicePathsProbe } from '../../../agent/fingerprint/device-paths.ts';
import { declaredDevicesProbe, renderNodesProbe, serialProbe } from '../../../agent/fingerprint/devices.ts';
import { hostVolumesProbe } from '../../../agent/fingerprint/host-volumes.ts';
import { bridgeProbe, cniProbe } from '../../../agent/fingerprint/networks.ts';
import { cpuProbe, memoryProbe } from '../../../agent/fingerprint/resources.ts';
import { osProbe, virtualProbe } from '../../../agent/fingerprint/system.ts';
import { find, tree } from '../support/tree.ts';

const MIB = 1024 ** 2;
const KERNEL = { name: 'linux', release: '6.1.0', machine: 'x86_64' };

test.each([
  ['flags\t\t: fpu sse4_2 avx2\nvmx flags\t: ept\n', 'fpu,sse4_2,avx2'],
  ['Processor\t: ARMv7\nFeatures\t: fp asimd\n', 'fp,asimd'],
])("the CPU's flags are the kernel's, and reserved CPUs are taken off", async (rest, flags) => {
  const { files } = tree({ '/proc/cpuinfo': `processor\t: 0\n${rest}\nprocessor\t: 1\n${rest}` });
  expect(await find(cpuProbe(files, () => 0.3))).toMatchObject({
    cpus: 1.7,
    attributes: { 'cpu.cores': '2', 'cpu.flags': flags },
  });
});

test.each([
  [430, undefined, 366],
  [4000, undefined, 3600],
  [262_144, undefined, 261_120],
  [4000, 0, 4000],
  [4000, 5000 * MIB, 0],
])('of %i MiB with %s bytes reserved, tasks get %i MiB', async (totalMib, reserved, leftMib) => {
  const { files } = tree({ '/proc/meminfo': `MemTotal:    ${totalMib * 1024} kB\nMemFree: 1 kB\n` });
  expect((await find(memoryProbe(files, () => reserved))).memoryBytes).toBe(leftMib * MIB);
});

test.each([
  ['lxc', '150000 100000', String(2048 * MIB), 1.5, 2048],
  ['lxc', 'max 100000', 'max', 2, 8192],
  ['docker', '150000 100000', String(2048 * MIB), 2, 8192],
])('in %s, with the limits %j and %j, a node has %d CPUs and %i MiB', async (kind, cpu, memory, cpus, mib) => {
  const { files } = tree({
    '/proc/cpuinfo': 'processor\t: 0\nprocessor\t: 1\n',
    '/proc/meminfo': `MemTotal:    ${8192 * 1024} kB\n`,
    '/run/systemd/container': `${kind}\n`,
    '/sys/fs/cgroup/cpu.max': `${cpu}\n`,
    '/sys/fs/cgroup/memory.max': `${memory}\n`,
  });
  expect((await find(cpuProbe(files, () => 0))).cpus).toBe(cpus);
  expect((await find(memoryProbe(files, () => 0))).memoryBytes).toBe(mib * MIB);
});

test("a probe that can't tell throws, rather than report nothing", async () => {
  const { files } = tree();
  await expect(find(cpuProbe(files, () => 0))).rejects.toThrow('lists no processor');
  await expect(find(memoryProbe(files, () => 0))).rejects.toThrow('no MemTotal');
});

test('the distribution is read from either os-release file', async () => {
  const { files } = tree({ '/usr/lib/os-release': 'ID=ubuntu\nVERSION_ID="24.04"\n' });
  expect((await find(osProbe(files))).attributes).toEqual({ 'os.name': 'ubuntu', 'os.version': '24.04' });
});

const firmware = (vendor, product) => ({
  '/sys/class/dmi/id/sys_vendor': vendor,
  '/sys/class/dmi/id/product_name': product,
});

test.each([
  [firmware('QEMU', 'Standard PC'), 'kvm'],
  [firmware('innotek GmbH', 'VirtualBox'), 'virtualbox'],
  [firmware('Microsoft Corporation', 'Virtual Machine'), 'hyperv'],
  [firmware('Microsoft Corporation', 'Surface Pro'), undefined],
  [firmware('Amazon EC2', 'm5.metal'), undefined],
  [{ '/run/systemd/container': 'lxc\n' }, 'lxc'],
  [{ '/proc/cpuinfo': 'flags : fpu hypervisor\n' }, 'other'],
  [{}, undefined],
])('a host with %j is virtual under %s', async (entries, system) => {
  const { attributes } = await find(virtualProbe(tree(entries).files, KERNEL));
  expect(attributes).toEqual({ virtual: String(Boolean(system)), 'virtual.system': system });
});

test.each([
  ['/sys/module/bridge/version', '2.3', true],
  ['/sys/class/net/docker0/bridge/stp_state', '0', true],
  ['/proc/modules', 'stp 1 1 bridge\nbridge 311296 1 - Live', true],
  ['/proc/modules', 'stp 1 1 bridge\nbridge_x 1 1 - Live', false],
  ['/lib/modules/6.1.0/modules.builtin', 'kernel/net/bridge/bridge.ko\n', true],
  ['/lib/modules/6.1.0/modules.dep', 'kernel/net/bridge/bridge.ko.zst: kernel/net/802/stp.ko.zst\n', true],
  ['/lib/modules/6.1.0/modules.dep', 'kernel/drivers/ipu-bridge.ko:\n', false],
  ['/lib/modules/5.0.0/modules.dep', 'kernel/net/bridge/bridge.ko:\n', false],
  ['/proc/config.gz', gzipSync('CONFIG_BRIDGE=y\n'), true],
  ['/boot/config-6.1.0', '# CONFIG_BRIDGE is not set\n', false],
])('%s shows whether there is a bridge (%#)', async (path, text, hasBridge) => {
  const { networks } = await find(bridgeProbe(tree({ [path]: text }).files, KERNEL));
  expect(networks).toEqual(hasBridge ? ['bridge'] : []);
});

test('a CNI network is offered when all of its plugins are installed, and outlasts a half-written file', async () => {
  const { files, write } = tree({
    '/etc/cni/net.d/a.conflist': '{"name": "lan", "plugins": [{"type": "macvlan", "ipam": {"type": "dhcp"}}]}',
    '/etc/cni/net.d/b.conf': '\ufeff{"name": "one", "type": "macvlan", "ipam": {}}',
    '/etc/cni/net.d/c.txt': 'notes',
    '/usr/lib/cni/macvlan': { script: '' },
    '/usr/lib/cni/dhcp': 'not executable',
  });
  const probe = cniProbe(files, () => undefined);
  expect(await find(probe)).toEqual({ networks: ['cni/one'], warnings: [expect.stringContaining('its plugin dhcp')] });
  write({ '/opt/cni/bin/dhcp': { script: '' }, '/etc/cni/net.d/b.conf': '{"na' });
  expect(await find(probe)).toEqual({
    networks: ['cni/lan', 'cni/one'],
    warnings: [expect.stringContaining('b.conf')],
  });
  write({ '/etc/cni/net.d/b.conf': null });
  expect((await find(probe)).networks).toEqual(['cni/lan']);
  expect((await find(cniProbe(files, () => ({ config_dirs: ['/elsewhere'] })))).networks).toEqual([]);
});

function graphicsCard(slot, vendor, render, card) {
  const folder = `/sys/devices/pci0000:00/${slot}`;
  return {
    [`${folder}/vendor`]: `${vendor}\n`,
    [`${folder}/device`]: '0x46a6\n',
    [`${folder}/drm/${card}/dev`]: '',
    [`/sys/class/drm/${render}/device`]: { link: `../../../devices/pci0000:00/${slot}` },
    [`/dev/dri/${render}`]: '',
    [`/dev/dri/${card}`]: '',
  };
}

test("Intel's and AMD's render nodes are GPUs, named by their slot", async () => {
  const { files } = tree({
    ...graphicsCard('0000:00:02.0', '0x8086', 'renderD128', 'card1'),
    ...graphicsCard('0000:03:00.0', '0x1002', 'renderD129', 'card0'),
    ...graphicsCard('0000:04:00.0', '0x10de', 'renderD130', 'card2'),
    '/sys/devices/pci0000:00/0000:00:02.0/driver': { link: '../../../bus/pci/drivers/i915' },
    '/sys/devices/pci0000:00/0000:03:00.0/mem_info_vram_total': `${8176 * MIB}\n`,
    '/dev/kfd': '',
  });
  const common = { type: 'gpu', model: '0x46a6', healthy: true };
  expect((await find(renderNodesProbe(files))).devices).toEqual([
    {
      ...common,
      vendor: 'intel',
      id: 'pci-0000:00:02.0',
      attributes: { product_id: '0x46a6', driver: 'i915', unified_memory: 'true' },
      paths: ['/dev/dri/renderD128', '/dev/dri/card1'],
    },
    {
      ...common,
      vendor: 'amd',
      id: 'pci-0000:03:00.0',
      attributes: { product_id: '0x46a6', memory: '8176MiB' },
      paths: ['/dev/dri/renderD129', '/dev/dri/card0', '/dev/kfd'],
    },
  ]);
});

test.each([
  ['vddnb', { memory: '65536MiB', unified_memory: 'true' }],
  ['vddboard', { memory: '512MiB' }],
])('an AMD GPU with the sensor %s has %j', async (label, attributes) => {
  const folder = '/sys/devices/pci0000:00/0000:c5:00.0';
  const { files } = tree({
    ...graphicsCard('0000:c5:00.0', '0x1002', 'renderD128', 'card0'),
    [`${folder}/mem_info_vram_total`]: `${512 * MIB}\n`,
    [`${folder}/mem_info_gtt_total`]: `${65_024 * MIB}\n`,
    [`${folder}/hwmon/hwmon4/in1_label`]: `${label}\n`,
  });
  expect((await find(renderNodesProbe(files))).devices[0].attributes).toEqual({ product_id: '0x46a6', ...attributes });
});

test('a serial stick is known by its link, with its port as an alias', async () => {
  const id = 'usb-Acme_Radio_01-if00-port0';
  const { files } = tree({
    [`/dev/serial/by-id/${id}`]: { link: '../../ttyUSB0' },
    '/dev/serial/by-id/unplugged': { link: '../../ttyUSB1' },
    '/dev/ttyUSB0': '',
    '/sys/class/tty/ttyUSB0/device': { link: '../../../devices/usb1/1-1/1-1:1.0/ttyUSB0' },
    '/sys/devices/usb1/1-1/1-1:1.0/ttyUSB0/port_number': '0',
    '/sys/devices/usb1/1-1/idVendor': '10c4\n',
    '/sys/devices/usb1/1-1/manufacturer': 'Acme Labs, Inc.\n',
    '/sys/devices/usb1/1-1/product': 'Radio\n',
  });
  expect((await find(serialProbe(files))).devices).toEqual([
    {
      vendor: 'acme-labs-inc',
      type: 'serial',
      model: 'Radio',
      id,
      healthy: true,
      attributes: { vendor_id: '10c4' },
      paths: [`/dev/serial/by-id/${id}`],
      aliases: ['/dev/ttyUSB0'],
    },
  ]);
});

test('files and links that lead to no device are not device paths, and too many entries are unknown', async () => {
  const { files } = tree({
    '/dev/file': '',
    '/dev/a': { link: 'b' },
    '/dev/b': { link: 'a' },
    '/dev/disk/by-diskseq/9': { link: '../../loop3' },
    '/dev/ptmx': { link: 'pts/ptmx' },
  });
  expect((await find(devicePathsProbe(files))).devicePaths).toEqual(['/dev/ptmx']);
  await expect(find(devicePathsProbe(files, 3))).rejects.toThrow('more than 3 entries');
});

test('a host volume whose disk is not mounted takes no new task', async () => {
  const { files } = tree({
    '/mnt/usb/.keep': '',
    '/mnt/nas/.keep': '',
    '/etc/fstab': 'LABEL=usb /mnt/usb ext4 nofail\nnas:/media /mnt/nas nfs x-systemd.automount',
    '/proc/self/mountinfo': '40 1 0:35 / /mnt/nas rw - autofs systemd-1 rw',
  });
  const volumes = { usb: { path: '/mnt/usb' }, nas: { path: '/mnt/nas' } };
  expect(await find(hostVolumesProbe(files, () => volumes))).toMatchObject({
    unknown: ['hostVolumes.usb'],
    warnings: ['host volume usb takes no new task: nothing is mounted at /mnt/usb'],
  });
});

test('a missing host volume is not offered, and a declared device with a missing path is unhealthy', async () => {
  const { files } = tree({
    '/mnt/media/film': '',
    '/mnt/loop': { link: 'loop' },
    '/dev/apex_0': '',
    '/dev/tpu': { link: 'apex_0' },
  });
  const volumes = {
    media: { path: '/mnt/media', read_only: true },
    gone: { path: '/mnt/gone' },
    odd: { path: '/mnt/loop' },
  };
  expect(await find(hostVolumesProbe(files, () => volumes))).toEqual({
    hostVolumes: { media: { path: '/mnt/media', readOnly: true }, odd: { path: '/mnt/loop', readOnly: false } },
    unknown: ['hostVolumes.odd'],
    warnings: ['host volume gone is not offered: /mnt/gone does not exist', expect.stringContaining('odd is unknown')],
  });
  const declared = ['/dev/tpu', '/dev/apex_1'].map((path) => ({
    vendor: 'coral',
    type: 'tpu',
    id: path,
    paths: [path],
  }));
  expect((await find(declaredDevicesProbe(files, () => declared))).devices).toMatchObject([
    { model: 'tpu', healthy: true, aliases: ['/dev/apex_0'] },
    { healthy: false },
  ]);
});
