import { ContainerName, type Shares } from '../../../shared/model/settings.ts';
import { didYouMean } from '../tree.ts';
import { canonical, type Draft, type Row } from './draft.ts';
import type { Field } from './field.ts';

export const MODES = ['host', 'bridge', 'none'];
const CNI_MODE = /^cni\/[a-zA-Z0-9][\w.-]*$/;
const NETWORK_NAME = /^[a-zA-Z0-9][\w.-]*$/;

/** A service by its full name, or a container that is not this file's. */
type Lender = { service: string } | { container: string };

/** `container:NAME` is taken as the service that has that `container_name`, so that the two are placed together. */
function lenderOf(kind: string, name: string, field: Field, { stack, spec, containerNames }: Draft): Lender {
  const service = kind === 'service' ? name : containerNames.get(name);
  if (service === undefined) return { container: field.check(ContainerName, name) };
  if (service === spec.name || service === '') field.node.fail('expected the name of another service');
  return { service: `${stack}_${service}` };
}

/** Notes a service's namespace as shared. Any other is given back as the engine's mode for it. */
function modeOf(key: Exclude<keyof Shares, 'volumesFrom'>, field: Field, draft: Draft): string | undefined {
  const [, kind, name = ''] = /^(service|container):(.*)$/s.exec(field.text) ?? [];
  if (!kind) return field.text;
  const lender = lenderOf(kind, name, field, draft);
  if ('container' in lender) return field.text;
  draft.container.shares = { ...draft.container.shares, [key]: lender.service };
  return undefined;
}

export const networkMode: Row = (field, draft) => {
  const { container } = draft;
  const mode = modeOf('network', field, draft);
  if (mode === undefined || MODES.includes(mode) || CNI_MODE.test(mode) || mode.startsWith('container:')) {
    container.networkMode = mode;
  } else if (mode === 'default') {
    container.networkMode = 'bridge';
  } else if (NETWORK_NAME.test(mode) && !didYouMean(mode, MODES)) {
    // To Docker, any other word is the name of a network that exists.
    container.networks = [{ name: mode, external: true, aliases: [] }];
  } else {
    const known = `${MODES.join(', ')}, service:NAME, container:NAME, cni/NAME or a network's name`;
    field.node.fail(`expected ${known}${didYouMean(mode, MODES)}`);
  }
};

export function borrowsNetwork({ container: { shares, networkMode } }: Draft): boolean {
  return shares?.network !== undefined || Boolean(networkMode?.startsWith('container:'));
}

/** For a key that the engine refuses to a container in another's network namespace. */
export function warnOfBorrowed(key: string, field: Field, { warn }: Draft): void {
  warn(field, `${key} is not applied, since the network is another container's; set it there`);
}

function namespace(key: 'pid' | 'ipc', words: string[]): Row {
  return (field, draft) => {
    const mode = modeOf(key, field, draft);
    if (mode === undefined) return;
    if (!words.includes(mode) && !mode.startsWith('container:'))
      field.node.fail(`expected ${words.join(', ')}, service:NAME or container:NAME${didYouMean(mode, words)}`);
    draft.container.settings = { ...draft.container.settings, [`${key}Mode`]: mode };
  };
}

export const pid = namespace('pid', ['host']);
export const ipc = namespace('ipc', ['host', 'private', 'shareable', 'none']);

export const volumesFrom: Row = (field, draft) => {
  const { container } = draft;
  const all = field.items.map((item) => {
    const [, kind = 'service', name, access] = /^(?:(container):)?([^:]+)(?::(ro|rw))?$/.exec(item.text) ?? [];
    if (!name) return item.node.fail('expected SERVICE or container:NAME, with :ro or :rw if any');
    return { ...lenderOf(kind, name, item, draft), readOnly: access === 'ro' || undefined };
  });
  const [services, containers] = [all.filter((each) => 'service' in each), all.filter((each) => 'container' in each)];
  if (services.length > 0) container.shares = { ...container.shares, volumesFrom: canonical(services) };
  if (containers.length > 0) container.settings = { ...container.settings, volumesFrom: canonical(containers) };
};
