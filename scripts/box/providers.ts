// What each of Vagrant's providers wants in a box, beside the disk.

export const PROVIDERS = ['libvirt', 'virtualbox'] as const;
export type Provider = (typeof PROVIDERS)[number];

export type Architecture = 'amd64' | 'arm64';

export interface BoxLayout {
  /** The disk's file, and the arguments with which `qemu-img convert` writes it. */
  disk: { name: string; flags: string[] };
  /** The other files, by name. */
  files: Record<string, string>;
}

const GIB = 2 ** 30;

function vagrantfile(provider: Provider, settings: string[]): string {
  return `Vagrant.configure("2") do |config|
  config.vm.provider "${provider}" do |machine|
${settings.map((line) => `    machine.${line}\n`).join('')}  end
end
`;
}

/** vagrant-libvirt's defaults describe a PC. */
const LIBVIRT_ON_ARM = [
  'machine_arch = "aarch64"',
  'machine_type = "virt"',
  'cpu_mode = "host-passthrough"',
  'loader = "/usr/share/AAVMF/AAVMF_CODE.fd"',
  'features = []',
  'inputs = []',
  'graphics_type = "none"',
];

function libvirt(architecture: Architecture, diskBytes: number): BoxLayout {
  const metadata = { provider: 'libvirt', architecture, format: 'qcow2', virtual_size: Math.ceil(diskBytes / GIB) };
  return {
    disk: { name: 'box.img', flags: ['-O', 'qcow2'] },
    files: {
      'metadata.json': JSON.stringify(metadata),
      Vagrantfile: vagrantfile('libvirt', architecture === 'arm64' ? LIBVIRT_ON_ARM : []),
    },
  };
}

const VIRTUALBOX_MACHINES = {
  // With the I/O APIC off, a guest sees one CPU.
  amd64: { system: 'Debian_64', controller: 'AHCI', flags: ['--ioapic', 'on'] },
  arm64: {
    system: 'Debian_arm64',
    controller: 'VirtioSCSI',
    flags: ['--firmware', 'efi', '--graphicscontroller', 'qemuramfb'],
  },
};

const VMDK = 'box.vmdk';

/** The least that `VBoxManage import` takes. The numbers are those that CIM gives to systems and kinds of hardware. */
function ovf(architecture: Architecture, diskBytes: number): string {
  const { system, controller } = VIRTUALBOX_MACHINES[architecture];
  const hardware = [
    { ElementName: 'CPU', ResourceType: 3, VirtualQuantity: 1 },
    { ElementName: 'Memory', ResourceType: 4, AllocationUnits: 'MegaBytes', VirtualQuantity: 1024 },
    { ElementName: 'Network', ResourceType: 10, ResourceSubType: 'E1000', Connection: 'NAT' },
    { ElementName: 'Controller', ResourceType: 20, ResourceSubType: controller, Address: 0 },
    { ElementName: 'Disk', ResourceType: 17, HostResource: '/disk/root', Parent: 4, AddressOnParent: 0 },
  ];
  const items = hardware.map((item, index) => {
    // The schema wants the fields in the order of the alphabet.
    const fields = Object.entries({ ...item, InstanceID: index + 1 }).sort(([a], [b]) => (a < b ? -1 : 1));
    return `      <Item>${fields.map(([name, value]) => `<rasd:${name}>${value}</rasd:${name}>`).join('')}</Item>`;
  });
  return `<?xml version="1.0"?>
<Envelope ovf:version="1.0" xmlns="http://schemas.dmtf.org/ovf/envelope/1"
    xmlns:ovf="http://schemas.dmtf.org/ovf/envelope/1" xmlns:vbox="http://www.virtualbox.org/ovf/machine"
    xmlns:rasd="http://schemas.dmtf.org/wbem/wscim/1/cim-schema/2/CIM_ResourceAllocationSettingData">
  <References><File ovf:id="file" ovf:href="${VMDK}"/></References>
  <DiskSection>
    <Info>Disks</Info>
    <Disk ovf:diskId="root" ovf:fileRef="file" ovf:capacity="${diskBytes}"
        ovf:format="http://www.vmware.com/interfaces/specifications/vmdk.html#streamOptimized"/>
  </DiskSection>
  <NetworkSection><Info>Networks</Info><Network ovf:name="NAT"/></NetworkSection>
  <VirtualSystem ovf:id="berth-debian-13">
    <Info>A node for Berth</Info>
    <OperatingSystemSection ovf:id="96">
      <Info>Debian 13</Info>
      <vbox:OSType ovf:required="false">${system}</vbox:OSType>
    </OperatingSystemSection>
    <VirtualHardwareSection>
      <Info>Hardware</Info>
${items.join('\n')}
    </VirtualHardwareSection>
  </VirtualSystem>
</Envelope>
`;
}

function virtualbox(architecture: Architecture, diskBytes: number): BoxLayout {
  const flags = ['--rtcuseutc', 'on', ...VIRTUALBOX_MACHINES[architecture].flags];
  return {
    disk: { name: VMDK, flags: ['-O', 'vmdk', '-o', 'subformat=streamOptimized'] },
    files: {
      'metadata.json': JSON.stringify({ provider: 'virtualbox', architecture }),
      'box.ovf': ovf(architecture, diskBytes),
      Vagrantfile: vagrantfile('virtualbox', [
        'check_guest_additions = false',
        'functional_vboxsf = false',
        `customize ["modifyvm", :id, ${flags.map((flag) => `"${flag}"`).join(', ')}]`,
      ]),
    },
  };
}

export const LAYOUTS = { libvirt, virtualbox } satisfies Record<Provider, unknown>;
