import type { Settings } from '../../shared/model/settings.ts';

const ALL_PATHS = 'systempaths=unconfined';

/** The part of a create request's top level that settings give. */
export function configOf(settings: Settings): object {
  return {
    Domainname: settings.domainname,
    User: settings.user,
    WorkingDir: settings.workingDir,
    Tty: settings.tty,
    OpenStdin: settings.stdinOpen,
  };
}

/** Older engines take a range for a port that they can't read. */
export function exposedPortsOf({ expose = [] }: Settings): string[] {
  return expose.flatMap((entry) => {
    const [range = '', protocol] = entry.split('/');
    const [first = 0, last = first] = range.split('-').map((port) => Math.min(Number(port), 65_535));
    return Array.from({ length: last - first + 1 }, (_, index) => `${first + index}/${protocol}`);
  });
}

function blkioOf({ blkio = {} }: Settings): object {
  const rates = (all: typeof blkio.readBps): object[] | undefined =>
    all?.map(({ path, rate }) => ({ Path: path, Rate: rate }));
  return {
    BlkioWeight: blkio.weight,
    BlkioWeightDevice: blkio.deviceWeights?.map(({ path, weight }) => ({ Path: path, Weight: weight })),
    BlkioDeviceReadBps: rates(blkio.readBps),
    BlkioDeviceWriteBps: rates(blkio.writeBps),
    BlkioDeviceReadIOps: rates(blkio.readIops),
    BlkioDeviceWriteIOps: rates(blkio.writeIops),
  };
}

/** The part of `HostConfig` that settings give, but for what belongs to the owner of the network namespace. */
export function hostConfigOf(settings: Settings): object {
  return {
    Init: settings.init,
    Annotations: settings.annotations,
    GroupAdd: settings.groupAdd,
    DnsSearch: settings.dnsSearch,
    DnsOptions: settings.dnsOptions,
    Privileged: settings.privileged,
    ReadonlyRootfs: settings.readOnly,
    CapAdd: settings.capAdd,
    CapDrop: settings.capDrop,
    // That option is the client's to carry out: the engine doesn't know it.
    SecurityOpt: settings.securityOptions?.filter((option) => option !== ALL_PATHS),
    ...(settings.securityOptions?.includes(ALL_PATHS) && { MaskedPaths: [], ReadonlyPaths: [] }),
    DeviceCgroupRules: settings.deviceCgroupRules,
    PidMode: settings.pidMode,
    IpcMode: settings.ipcMode,
    UTSMode: settings.utsMode,
    UsernsMode: settings.usernsMode,
    CgroupnsMode: settings.cgroupnsMode,
    CgroupParent: settings.cgroupParent,
    VolumesFrom: settings.volumesFrom?.map(({ container, readOnly }) => (readOnly ? `${container}:ro` : container)),
    StorageOpt: settings.storageOptions,
    Ulimits: settings.ulimits?.map(({ name, soft, hard }) => ({ Name: name, Soft: soft, Hard: hard })),
    ShmSize: settings.shmBytes,
    MemorySwap: settings.memorySwapBytes,
    MemorySwappiness: settings.swappiness,
    OomKillDisable: settings.oomKillDisable,
    OomScoreAdj: settings.oomScoreAdjust,
    CpuShares: settings.cpuShares,
    CpusetCpus: settings.cpuset,
    CpuPeriod: settings.cpuPeriodUs,
    CpuQuota: settings.cpuQuotaUs,
    CpuRealtimePeriod: settings.cpuRealtimePeriodUs,
    CpuRealtimeRuntime: settings.cpuRealtimeRuntimeUs,
    ...blkioOf(settings),
  };
}
