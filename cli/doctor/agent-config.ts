// The doctor's check of the agent's config file, for when no agent can be asked. It needs no admin token.
import { access, constants } from 'node:fs/promises';
import { readHostOptions } from '../../agent/index.ts';
import type { Finding } from '../../shared/protocol/doctor.ts';
import { messageOf } from '../../shared/util/errors.ts';
import { hasCode } from '../../shared/util/fs.ts';
import { findUnits } from '../install/systemd.ts';

const NAME = 'config file';
const CONFIG_FLAG = '--config=';
const REMEDY = 'correct the file; a running agent goes on with its last valid config, but none starts with this one';

/** An installed agent runs as root, so a file that only this user can't read is no fault, and is left out. */
async function installedFile(dataDir: string): Promise<string | undefined> {
  const units = await findUnits().catch(() => []);
  const unit = units.find(({ role, settings }) => role !== 'manager' && settings?.dataDir === dataDir);
  const file = unit?.settings?.flags.findLast((word) => word.startsWith(CONFIG_FLAG))?.slice(CONFIG_FLAG.length);
  if (file === undefined) return undefined;
  const isDenied = await access(file, constants.R_OK).catch((error: unknown) => hasCode(error, 'EACCES'));
  return isDenied ? undefined : file;
}

/**
 * Checks each file that an agent would read at its next start here: the installed unit's, and BERTH_CONFIG for an agent
 * that is started by hand. An agent has no default path, so there is no finding if neither names a file.
 */
export async function agentConfigFindings(dataDir: string): Promise<Finding[]> {
  const files = new Set([await installedFile(dataDir), process.env.BERTH_CONFIG].flatMap((file) => file || []));
  const problems: Finding[] = [];
  for (const config of files)
    await readHostOptions({ config }).catch((error: unknown) =>
      problems.push({ name: NAME, problem: messageOf(error), remedy: REMEDY }),
    );
  return files.size > 0 && problems.length === 0 ? [{ name: NAME }] : problems;
}
