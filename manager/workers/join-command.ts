// The script that makes a bare machine a node, and the line that fetches and runs it.
import { createHash } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { PROGRAM_ROOT } from '../../shared/program/files.ts';

/** The script removes itself if it has this name. */
const FILE = 'berth-join.sh';

export function joinScript(): Promise<Buffer> {
  return readFile(join(PROGRAM_ROOT, 'dist/join.sh'));
}

/**
 * A bare machine has curl or wget, and neither can check the manager's certificate against a token. So the line checks
 * the script against its hash, and the script checks the manager. The token goes through the shell's own `echo`, which
 * keeps it out of `ps` and sudo's log. Flags for the agent can be added at the end.
 */
export async function joinCommand(address: string, token: string): Promise<string> {
  const hash = createHash('sha256')
    .update(await joinScript())
    .digest('hex');
  const plain = `https://${address}/v1/join.sh`;
  const url = /^[\w.:-]+$/.test(address) ? plain : `'${plain.replaceAll("'", '%27')}'`;
  const fetch = `curl -fsSko ${FILE} ${url} || wget -qO ${FILE} --no-check-certificate ${url}`;
  return `${fetch} && echo '${hash}  ${FILE}' | sha256sum -c --quiet && echo ${token} | sh ${FILE}`;
}
