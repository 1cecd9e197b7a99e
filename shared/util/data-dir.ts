import { join } from 'node:path';

/** Where things lie in a data directory. `berth up` uses both halves of one. */
export const managerFolder = (dataDir: string): string => join(dataDir, 'manager');
export const agentFolder = (dataDir: string): string => join(dataDir, 'agent');

/** An admin token for whoever can read the directory. The manager writes a new one at each start. */
export const localTokenFile = (dataDir: string): string => join(managerFolder(dataDir), 'local.token');
