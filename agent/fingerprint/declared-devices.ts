import type { Device } from '../../shared/model/node.ts';
import type { AgentConfig } from '../config/schema.ts';
import type { HostFiles } from '../util/host-files.ts';
import type { Probe } from './probe.ts';

export function declaredDevicesProbe(files: HostFiles, declared: () => AgentConfig['devices']): Probe {
  return {
    get covers() {
      return (declared() ?? []).map(({ vendor }) => `devices.${vendor}`);
    },
    isCheap: true,
    async find(warn) {
      const devices: Device[] = [];
      for (const device of declared() ?? []) {
        let healthy = true;
        const aliases: string[] = [];
        for (const path of device.paths ?? []) {
          const real = await files.realPath(path);
          if (real === undefined) warn(`device ${device.id} is unhealthy: ${path} does not exist`);
          else if (real !== path) aliases.push(real);
          healthy &&= real !== undefined;
        }
        devices.push({
          ...device,
          model: device.model ?? device.type,
          healthy,
          ...(aliases.length > 0 && { aliases }),
        });
      }
      return { devices };
    },
  };
}
