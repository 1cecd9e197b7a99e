import type { ContainerSpec } from '../../shared/model/spec.ts';
import { hider, MIN_SECRET_LENGTH } from '../../shared/util/text.ts';

const SECRET_KEY = /pass|secret|token|key|cred|auth/i;

/**
 * Every option that is passed to a driver or plugin, as `key=value`. A list such as `o: user=a,password=b` is also
 * split.
 */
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
 * Hides passwords in a task's reason, which any read token can see. An engine or plugin that can't mount a share quotes
 * the share's options. The two patterns cover volumes that no spec describes. The agent hides environment values
 * itself.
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
