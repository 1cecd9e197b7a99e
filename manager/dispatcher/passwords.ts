import type { ContainerSpec } from '../../shared/model/spec.ts';
import { hider, MIN_SECRET_LENGTH } from '../../shared/util/hide.ts';

const SECRET_KEY = /pass|secret|token|key|cred|auth/i;

/** Every option that a driver or plugin is handed, with those of a list such as `o: user=a,password=b` one by one. */
function optionsOf({ mounts = [], networks = [], deviceRequests = [], logging, settings }: ContainerSpec): string[] {
  const records = [
    ...mounts.map((mount) => (mount.type === 'csi' ? mount.context : mount.type === 'volume' && mount.driverOptions)),
    ...networks.flatMap(({ driverOptions, ipam }) => [driverOptions, ipam?.options]),
    ...deviceRequests.map(({ options }) => options),
    logging?.options,
    settings?.storageOptions,
  ];
  const entries = records.flatMap((record) => Object.entries(record || {}));
  const flags = mounts.flatMap((mount) => (mount.type === 'csi' && mount.mountFlags) || []);
  return [
    ...entries.map(([key, value]) => `${key}=${value}`),
    ...[...entries.map(([, value]) => value), ...flags].flatMap((list) => list.split(',')),
  ];
}

/**
 * An engine or a plugin that can't mount a share quotes its options, and any read token sees a task's reason. The
 * patterns are for the volumes that no spec describes. Environment values are hidden by the agent.
 */
export function withoutPasswords(reason: string, container: ContainerSpec): string {
  const secrets = optionsOf(container).flatMap((option) => {
    const [, key = '', value = ''] = /^([^=]*)=(.*)$/s.exec(option) ?? [];
    return SECRET_KEY.test(key) && value.length >= MIN_SECRET_LENGTH ? value : [];
  });
  return hider(secrets)(reason)
    .replace(/((?:pass(?:word|wd)?2?|secret|token)=)[^\s,]*[^\s,:]/gi, '$1***')
    .replace(/(\/\/[^\s/:@]+:)[^\s/@]+@/g, '$1***@');
}
