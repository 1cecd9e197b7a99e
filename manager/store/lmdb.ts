import { chmodSync } from 'node:fs';
import { open } from 'lmdb';
import type { Store } from './store.ts';

export function openLmdb(path: string): Store {
  // Without overlappingSync, a commit's promise includes the flush. With event-turn batching, a failed commit also
  // rejects a promise that only the library holds, which would end the process.
  const db = open<string, string>({ path, encoding: 'string', overlappingSync: false, eventTurnBatching: false });
  for (const file of [path, `${path}-lock`]) chmodSync(file, 0o600);
  return {
    range: async (prefix) => db.getRange({ start: prefix, end: `${prefix}\x7f` }),
    async commit(writes) {
      try {
        await db.batch(() => {
          for (const { key, value } of writes) void (value === undefined ? db.remove(key) : db.put(key, value));
        });
      } catch (error) {
        // The cause, such as a full disk, comes in a second rejected promise.
        await (error as { commitError?: Promise<void> }).commitError;
        throw error;
      }
    },
    close: () => db.close(),
  };
}
