import { join } from 'node:path';

/** Where things lie in a data directory. `berth up` uses both halves of one. */
export const managerFolder = (dataDir: string): string => join(dataDir, 'manager');
export const agentFolder = (dataDir: string): string => join(dataDir, 'agent');

/** An admin token for whoever can read the directory. The manager writes a new one at each start. */
export const localTokenFile = (dataDir: string): string => join(managerFolder(dataDir), 'local.token');

/** The names in a manager's `images/`: an image, one of their layers, and a file that is still being written. */
export const IMAGE_FILE = /^([0-9a-f]{64})\.(?:json|tar)$/;
export const LAYER_FILE = /^([0-9a-f]{64})\.([0-9a-f]{64})\.layer$/;
export const IMAGE_DRAFT = /^(?:[0-9a-f-]{36}\.part|[0-9a-f]{64}\.(?:tar\.part|json\.new))$/;
