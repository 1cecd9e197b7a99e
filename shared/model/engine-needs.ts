import { SETTING_ROWS } from './settings.ts';
import type { ContainerSpec } from './spec.ts';

/** A Compose key that an older Docker ignores silently. */
export interface EngineNeed {
  key: string;
  /** The first Docker release that takes the key, and that release's API version. */
  docker: number;
  api: string;
  /** Without the key the container would see or change what it should not, so an older Docker doesn't get the task. */
  isEssential: boolean;
  isNeededBy(container: ContainerSpec): unknown;
}

const NEEDS: EngineNeed[] = [
  ...SETTING_ROWS.flatMap(({ key, field, needs }): EngineNeed[] =>
    needs ? [{ key, ...needs, isEssential: false, isNeededBy: (it) => it.settings?.[field] }] : [],
  ),
  {
    key: 'healthcheck.start_interval',
    docker: 25,
    api: '1.44',
    isEssential: false,
    isNeededBy: (it) => it.healthcheck?.startIntervalMs,
  },
  {
    key: 'a mac_address on more than one network',
    docker: 25,
    api: '1.44',
    isEssential: true,
    isNeededBy: ({ networks = [] }) => networks.filter(({ macAddress }) => macAddress).length > 1,
  },
  {
    key: 'bind.recursive: readonly',
    docker: 25,
    api: '1.44',
    isEssential: true,
    isNeededBy: (it) => it.mounts?.some((mount) => mount.type === 'bind' && mount.recursive === 'readonly'),
  },
  {
    key: 'volume.subpath',
    docker: 26,
    api: '1.45',
    isEssential: true,
    isNeededBy: (it) => it.mounts?.some((mount) => mount.type === 'volume' && mount.subpath),
  },
];

export function engineNeedsOf(container: ContainerSpec): EngineNeed[] {
  return NEEDS.filter((need) => need.isNeededBy(container));
}

/**
 * Compares two versions of Docker's API, such as 1.9 and 1.41. `localeCompare` would load 3 MiB of collation tables.
 */
export function isOlder(version: string, other: string): boolean {
  const rank = (text: string): number => {
    const [major = 0, minor = 0] = text.split('.').map(Number);
    return major * 1000 + minor;
  };
  return rank(version) < rank(other);
}
