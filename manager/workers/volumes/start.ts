import type { InventoryWorker } from '../inventory.ts';
import type { WorkerContext } from '../run.ts';
import { Leases } from './leases.ts';
import { VolumeMover } from './mover.ts';
import { Staging } from './staging.ts';
import { StandbyWorker } from './standby.ts';

/** The workers that copy data between nodes. */
export interface VolumeWorkers {
  staging: Staging;
  leases: Leases;
  mover: VolumeMover;
  standbys: StandbyWorker;
}

export function startVolumeWorkers(context: WorkerContext, inventory: InventoryWorker): VolumeWorkers {
  const parts = { ...context, inventory, staging: new Staging(context), leases: new Leases(context) };
  return {
    staging: parts.staging,
    leases: parts.leases,
    mover: new VolumeMover(parts),
    standbys: new StandbyWorker(parts),
  };
}
