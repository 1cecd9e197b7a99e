// Written scenarios, for trouble that few seeds get into. The seed then decides only the delays.

export const PROJECT = {
  ...{ stack: 'a', place: 'two-volumes', data: 'data', revision: 0, replicas: 1 },
  standby: { everyMs: 4000, failover: 'auto', maxLagMs: 12_000 },
};

/** The database runs on n1 and has a copy on n2 when the operations begin. */
export function afterFirstCopy(seed, operations, project = PROJECT) {
  const host = (name) => ({ name, labels: {}, isOld: false, memoryGib: 8, gpus: 0 });
  return {
    ...{ family: 'data', seed, hasFstab: true },
    hosts: [host('n1'), host('n2')],
    operations: [
      { type: 'availability', host: 'n2', availability: 'pause', afterMs: 1500 },
      { type: 'up', project, afterMs: 500 },
      { type: 'availability', host: 'n2', availability: 'active', afterMs: 500 },
      { type: 'backup', afterMs: 16_000 },
      ...operations,
    ],
  };
}

/** n1 reaches the standby, but not the manager. */
export const cutOff = (forMs) => ({ type: 'partition', host: 'n1', way: 'both', forMs, afterMs: 0 });

/** n1 reaches neither. */
export const isolated = (forMs) => [cutOff(forMs), { type: 'cut-peers', host: 'n1', way: 'both', forMs, afterMs: 0 }];
