// The parts of a create request that give a container its devices and GPUs.
import type { DeviceMapping } from '../../shared/model/spec.ts';
import type { Assignment } from '../../shared/model/task.ts';

/** A name of the Container Device Interface, such as `nvidia.com/gpu=0`, as opposed to a path. */
function isCdiName({ source }: DeviceMapping): boolean {
  return !source.startsWith('/') && source.includes('=');
}

/**
 * For a folder, the engine swaps one path for the other as text, so `/dev/dri/:/dev/dri` would give `/dev/dricard0`.
 */
function withoutTrailingSlash(path: string): string {
  return path.endsWith('/') && path !== '/' ? path.slice(0, -1) : path;
}

/**
 * Paths are passed on unresolved. The engine follows links and walks folders at each start, so it finds a USB stick
 * that has been plugged in again.
 */
export function deviceNodesOf({ container: { devices = [] } }: Assignment): object[] {
  return devices
    .filter((device) => !isCdiName(device))
    .map(({ source, target = source, permissions = 'rwm' }) => ({
      PathOnHost: withoutTrailingSlash(source),
      PathInContainer: withoutTrailingSlash(target),
      CgroupPermissions: permissions,
    }));
}

/** A Jetson's UUID has no `GPU-` in front. */
export function isJetsonId(id: string): boolean {
  return /^[0-9a-f]{8}-[0-9a-f-]{27}$/i.test(id);
}

/** NVIDIA's toolkit 1.19 and later refuse a Jetson's UUID, and take only the index of the board's one GPU. */
function toolkitIds(ids: string[]): string[] {
  return ids.map((id) => (isJetsonId(id) ? '0' : id));
}

/**
 * GPUs are always requested by id. Given a `Count`, the engine takes the first cards, even those that other tasks hold.
 */
export function deviceRequestsOf({ container: { devices = [] }, gpus }: Assignment): object[] {
  const requests: object[] = [];
  if (gpus?.ids.length) {
    const capabilities = [...new Set(['gpu', ...gpus.capabilities])];
    requests.push({
      Driver: 'nvidia',
      DeviceIDs: toolkitIds(gpus.ids),
      Capabilities: [capabilities],
      Options: gpus.options,
    });
  }
  const names = devices.filter(isCdiName).map(({ source }) => source);
  if (names.length > 0) requests.push({ Driver: 'cdi', DeviceIDs: names });
  return requests;
}

/**
 * NVIDIA's runtime, whether named or the engine's default, hands over the GPUs that NVIDIA_VISIBLE_DEVICES lists, and
 * CUDA images set that to `all`. So for a task that was given GPUs, the variable always lists exactly those.
 */
export function environmentOf({ container: { environment = {} }, gpus }: Assignment): Record<string, string> {
  return gpus ? { ...environment, NVIDIA_VISIBLE_DEVICES: toolkitIds(gpus.ids).join(',') || 'void' } : environment;
}
