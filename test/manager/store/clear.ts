import { cpSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { readContent } from '../../../manager/workers/backup/content.ts';
import { ROOT } from '../../../scripts/checkout.ts';
import { decryptBackup } from '../../../shared/util/backup-file.ts';
import { tempDir } from '../running.ts';
import { service, stackOf } from '../world.ts';

const FIXTURE = join(ROOT, 'test/fixtures/format-3');
export const CANARY = 'canary-7f3a';

/** The format-3 fixture's keys in a new data directory, and its records with the canary in values, reasons and events. */
export async function clearCluster() {
  const dataDir = tempDir();
  cpSync(join(FIXTURE, 'manager'), join(dataDir, 'manager'), {
    recursive: true,
    filter: (path) => !path.endsWith('.gz'),
  });
  const { passphrase } = JSON.parse(readFileSync(join(FIXTURE, 'expected.json')));
  const backup = await decryptBackup(readFileSync(join(FIXTURE, 'cluster.backup')), async () =>
    Buffer.from(passphrase),
  );
  const { entries } = await readContent(backup);
  const reason = `executable "app --token ${CANARY}" not found in the image`;
  const output = `failed its health check (exit code 1: ${CANARY})`;
  const changes = {
    event: (event) => ({ ...event, message: `shop_web.1 on n1 was rejected: ${reason}` }),
    task: (task) => ({ ...task, status: { ...task.status, reason: output } }),
  };
  for (const entry of entries) {
    const change = changes[entry.key.split('/')[0]];
    const value = change ? JSON.stringify(change(JSON.parse(entry.value))) : entry.value;
    entry.value = value.replaceAll('"RELEASE":"', `"RELEASE":"${CANARY}`);
  }
  const ids = (kind) => entries.flatMap(({ key }) => (key.startsWith(kind) ? key.slice(kind.length) : [])).sort();
  return { dataDir, entries, specIds: ids('spec/'), taskIds: ids('task/') };
}

/** Deploys the canary in each part of a service that people put passwords in. */
export function deployCanary({ admin }) {
  const web = service({ labels: { a: CANARY } });
  Object.assign(web.task.container, {
    command: ['app', CANARY],
    environment: { A: CANARY },
    labels: { a: CANARY },
    healthcheck: { test: ['CMD', 'check', CANARY] },
    logging: { options: { token: CANARY } },
    settings: { storageOptions: { key: CANARY }, postStart: [{ command: ['seed', CANARY] }] },
  });
  return admin.call('PUT', '/v1/stacks/demo', stackOf({ web }));
}

/** What the API says of the fixture's stack. */
export async function viewsOf({ admin }) {
  const tasks = await admin.call('GET', '/v1/tasks?all=true');
  const events = await admin.open('GET', '/v1/events?limit=1000').then((stream) => stream.toArray());
  return { taskIds: tasks.map(({ id }) => id).sort(), text: JSON.stringify(tasks) + events.join('') };
}
