import { basename } from 'node:path';
import type { DeviceUsage, Gpu } from '../../shared/protocol/usage.ts';
import type { NvidiaSmi } from '../fingerprint/nvidia/smi.ts';
import type { HostFiles } from '../util/host-files.ts';

const QUERY = ['--query-gpu=uuid,memory.used,utilization.gpu', '--format=csv,noheader,nounits'];

/** A value that isn't a number, such as `[N/A]`, is left out and never reported as zero. */
function usageOf(id: string, memory: { amount: string | undefined; unitBytes: number }, percent = ''): DeviceUsage {
  const isNumber = (text = ''): boolean => /^\d{1,15}$/.test(text);
  return {
    id,
    ...(isNumber(memory.amount) && { memoryBytes: Number(memory.amount) * memory.unitBytes }),
    ...(isNumber(percent) && { busy: Math.min(1, Number(percent) / 100) }),
  };
}

async function nvidiaUsage(program: Pick<NvidiaSmi, 'run'>, gpus: Gpu[]): Promise<DeviceUsage[]> {
  if (gpus.length === 0) return [];
  const rows = ((await program.run(QUERY))?.stdout ?? '').split('\n').map((line) => line.trim().split(/, */));
  return gpus.flatMap(({ id }) => {
    const row = rows.find(([uuid]) => uuid === id);
    return row ? usageOf(id, { amount: row[1], unitBytes: 1024 ** 2 }, row[2]) : [];
  });
}

async function amdUsage(files: HostFiles, { id }: Gpu): Promise<DeviceUsage[]> {
  const folder = `/sys/bus/pci/devices/${basename(id).replace(/^pci-/, '')}`;
  const amount = await files.text(`${folder}/mem_info_vram_used`);
  return [usageOf(id, { amount, unitBytes: 1 }, await files.text(`${folder}/gpu_busy_percent`))];
}

/**
 * Reads the usage of each GPU. A GPU that can't be read is left out, so that the rest of the host's usage is still
 * reported. The fingerprint reports that GPU's fault.
 */
export async function gpuUsage(
  { files, nvidiaSmi }: { files: HostFiles; nvidiaSmi: Pick<NvidiaSmi, 'run'> },
  gpus: Gpu[],
): Promise<DeviceUsage[]> {
  const of = (vendor: string): Gpu[] => gpus.filter((gpu) => gpu.vendor === vendor);
  const readings = await Promise.allSettled([
    nvidiaUsage(nvidiaSmi, of('nvidia')),
    ...of('amd').map((gpu) => amdUsage(files, gpu)),
  ]);
  return readings.flatMap((reading) => (reading.status === 'fulfilled' ? reading.value : []));
}
