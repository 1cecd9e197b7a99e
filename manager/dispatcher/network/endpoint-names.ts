import { expandTemplates } from '../../../shared/model/templates.ts';
import { type Endpoint, MAX_NAME_LENGTH } from '../../../shared/protocol/network.ts';
import { composeNamesOf } from '../../core/network/compose-names.ts';
import type { Task } from '../../core/state/records.ts';
import { templateContextOf } from '../templates.ts';

const SHORT_ID_LENGTH = 12;

function isName(text: string | undefined): text is string {
  return text !== undefined && text.length > 0 && text.length <= MAX_NAME_LENGTH;
}

function hostnameOf(task: Task): string | undefined {
  const { hostname } = task.spec.container.settings ?? {};
  return hostname && task.grants?.node ? expandTemplates(hostname, templateContextOf(task)) : hostname;
}

/** The DNS names of a task's own container, besides its service's names, and the aliases from its `external_links`. */
export function endpointNamesOf(task: Task): Pick<Endpoint, 'names' | 'fullHostname' | 'links'> {
  const { domainname, externalLinks } = task.spec.container.settings ?? {};
  const shortId = task.status.containerId?.slice(0, SHORT_ID_LENGTH);
  const hostname = hostnameOf(task);
  const host = hostname || shortId;
  const fullHostname = host && domainname && `${host}.${domainname}`;
  return {
    names: [...composeNamesOf(task), `${task.spec.service}.${task.slot}.${task.id}`, shortId, hostname].filter(isName),
    fullHostname: isName(fullHostname) ? fullHostname : undefined,
    links: externalLinks?.flatMap((link) => {
      const [name, alias] = link.split(':');
      return isName(name) && isName(alias) ? [{ alias, name }] : [];
    }),
  };
}
