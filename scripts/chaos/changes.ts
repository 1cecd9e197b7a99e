import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { loadProject, toStackSpec } from '../../cli/compose/index.ts';
import { Attachments } from '../../cli/deploy/binds/attachments.ts';
import { packObjects } from '../../cli/deploy/binds/objects.ts';
import type { ManagerClient } from '../../shared/client/client.ts';
import type { StackSpec } from '../../shared/model/spec.ts';
import { type Change, type Shape, VERSION_LABEL } from './ledger.ts';

/** What `berth deploy` would send for this Compose file. */
export async function compile(
  folder: string,
  stack: string,
  compose: object,
  env: Record<string, string> = {},
): Promise<StackSpec> {
  const file = join(folder, `${stack}.compose.json`);
  await writeFile(file, JSON.stringify(compose));
  const project = await loadProject({ files: [file], stack, envFiles: [], profiles: [], cwd: folder, env });
  const [local, parcel] = [await toStackSpec(project), new Attachments()];
  await packObjects(local, parcel, 'deploy');
  return { ...local.stack, contents: parcel.contents };
}

export function deploy(client: ManagerClient, spec: StackSpec): Change {
  const services = spec.services.map(({ name, labels, replicas = 1 }): [string, Shape[string]] => [
    `${spec.name}_${name}`,
    { version: labels?.[VERSION_LABEL] ?? '', replicas },
  ]);
  return {
    name: `deploy ${services[0]?.[1].version}`,
    send: () => client.call('PUT', `/v1/stacks/${spec.name}`, spec),
    apply: () => Object.fromEntries(services),
  };
}

export function scale(client: ManagerClient, service: string, replicas: number): Change {
  return {
    name: `scale to ${replicas}`,
    send: () => client.call('POST', '/v1/scale', { replicas: { [service]: replicas } }),
    apply(before) {
      const found = before[service];
      return found && { ...before, [service]: { ...found, replicas } };
    },
  };
}

export function remove(client: ManagerClient, stack: string): Change {
  return {
    name: 'remove',
    send: () => client.call('DELETE', `/v1/stacks/${stack}`),
    apply: (before) => (Object.keys(before).length > 0 ? {} : undefined),
  };
}
