// The one place where a leading manager's workers are made and started.

import type { ManagerKeys } from '../../shared/api/managers.ts';
import type { Finding } from '../../shared/protocol/doctor.ts';
import { takeBackup } from './backup/content.ts';
import type { BackupOptions } from './backup/schedule.ts';
import { RegistryLookUp } from './images/look-up.ts';
import { ImagePinner } from './images/pinner.ts';
import { PrePuller } from './images/pre-pull.ts';
import { ImageStore } from './images/store.ts';
import { UpdateChecker } from './images/update-check.ts';
import { InventoryWorker } from './inventory.ts';
import type { MetricsExporter } from './metrics/exporter.ts';
import { UsageReader } from './metrics/usage.ts';
import { Notifier } from './notifications/notifier.ts';
import { Planner } from './plans/planner.ts';
import type { WorkerContext } from './run.ts';
import type { Vault } from './secrets/vault.ts';
import { Snapshots } from './snapshots/snapshots.ts';
import { type Managers, Upgrader } from './upgrade/upgrader.ts';
import { startVolumeWorkers, type VolumeWorkers } from './volumes/start.ts';

export interface WorkerOptions {
  /** The manager's folder in the data directory. */
  folder: string;
  vault: Vault;
  /** Whether deploys ask each image's registry about it. */
  lookUpImages: boolean;
  /** The minute of the day at which to check for newer images, if any. */
  updateCheckMinute: number | undefined;
  /** Left out: no backups are taken on a schedule. */
  backups: BackupOptions | undefined;
  managers: Managers;
  readKeys(): Promise<ManagerKeys>;
  /** The checks of the store, for `berth doctor` and for notifications. */
  examineStore(): Promise<Finding[]>;
}

/** The workers that keep something between requests. The others are plain functions, which routes call directly. */
export interface Workers extends VolumeWorkers, Pick<WorkerOptions, 'examineStore'> {
  inventory: InventoryWorker;
  imageStore: ImageStore;
  registries: RegistryLookUp;
  pinner: ImagePinner;
  prePuller: PrePuller;
  planner: Planner;
  usage: UsageReader;
  updates: UpdateChecker;
  notifier: Notifier;
  snapshots: Snapshots;
  upgrader: Upgrader;
  metrics(): Promise<MetricsExporter>;
  takeBackup(): Promise<Buffer>;
}

/** The workers run until `context.stopping` is aborted. Those that act by themselves do so through `runWorker`. */
export async function startWorkers(context: WorkerContext, options: WorkerOptions): Promise<Workers> {
  const { folder, vault, lookUpImages, backups, readKeys, examineStore } = options;
  const inventory = new InventoryWorker(context);
  const volumes = startVolumeWorkers(context, inventory);

  const registries = new RegistryLookUp({ ...context, vault, lookUpImages });
  const imageStore = new ImageStore({ ...context, folder });
  await imageStore.open();
  const pinner = new ImagePinner({ ...context, imageStore, registries });

  const take = (): Promise<Buffer> => takeBackup({ ...context, folder, readKeys });
  if (backups) (await import('./backup/schedule.ts')).scheduleBackups({ ...context, takeBackup: take }, backups);

  let exporter: Promise<MetricsExporter> | undefined;
  return {
    ...{ inventory, ...volumes, imageStore, registries, pinner, examineStore },
    prePuller: new PrePuller(context),
    planner: new Planner(context),
    usage: new UsageReader(context),
    updates: new UpdateChecker({ ...context, ...options, registries }),
    notifier: new Notifier({ ...context, folder, vault, examineStore }),
    snapshots: new Snapshots({ ...context, ...volumes, inventory, imageStore, folder, vault, takeBackup: take }),
    upgrader: new Upgrader({ ...context, ...options, takeBackup: take }),
    metrics() {
      exporter ??= import('./metrics/exporter.ts').then(({ MetricsExporter }) => new MetricsExporter(context.loop));
      return exporter;
    },
    takeBackup: take,
  };
}
