import type { DeviceMapping } from '../../shared/model/spec.ts';
import type { Assignment } from '../../shared/model/task.ts';

function isCdiName({ source }: DeviceMapping): boolean {
  return !source.startsWith('/') && source.includes('=');
}

/** For a folder the engine swaps one path for the other as text, so `/dev/dri/` to `/dev/dri` would give `/dev/dricard0`. */
function tidy(path: string): string {
  return path.endsWith('/') && path !== '/' ? path.slice(0, -1) : path;
}

/** The engine follows a link and walks a folder itself, at each start, so a stick that is plugged in again is found. */
export function deviceNodesOf({ container: { devices = [] } }: Assignment): object[] {
  return devices
    .filter((device) => !isCdiName(device))
    .map(({ source, target = source, permissions = 'rwm' }) => ({
      PathOnHost: tidy(source),
      PathInContainer: tidy(target),
      CgroupPermissions: permissions,
    }));
}

/** Never with `Count`: the engine takes that for the first cards, whoever holds them. */
export function deviceRequestsOf({ container: { devices = [] }, gpus }: Assignment): object[] {
  const requests: object[] = [];
  if (gpus?.ids.length) {
    const capabilities = [...new Set(['gpu', ...gpus.capabilities])];
    requests.push({ Driver: 'nvidia', DeviceIDs: gpus.ids, Capabilities: [capabilities], Options: gpus.options });
  }
  const names = devices.filter(isCdiName).map(({ source }) => source);
  if (names.length > 0) requests.push({ Driver: 'cdi', DeviceIDs: names });
  return requests;
}

/**
 * NVIDIA's runtime, named or as the engine's default, hands over what this variable lists, and CUDA images set it to
 * `all`. So a task that was given GPUs always has it set to just those.
 */
export function environmentOf({ container: { environment = {} }, gpus }: Assignment): Record<string, string> {
  return gpus ? { ...environment, NVIDIA_VISIBLE_DEVICES: gpus.ids.join(',') || 'void' } : environment;
}
