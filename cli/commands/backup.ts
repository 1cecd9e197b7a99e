import { createReadStream } from 'node:fs';
import { stat } from 'node:fs/promises';
import { dirname, resolve } from 'node:path';
import { buffer } from 'node:stream/consumers';
import type { Command } from 'commander';
import { encryptBackup, isBackup } from '../../shared/util/backup-file.ts';
import { InputError, messageOf } from '../../shared/util/errors.ts';
import { writePrivateFile } from '../../shared/util/fs.ts';
import type { Context } from '../context.ts';
import { backupSecret, checkLength } from '../daemon/backup-flags.ts';
import { confirmRisk, type ForceFlag, forceOption } from '../deploy/confirm.ts';
import { examples, nonEmpty } from '../flags.ts';

/**
 * Checks the file that the backup would replace, and returns the risks to confirm. The backup is renamed into place, so
 * it would replace anything of that name: as root, even /dev/null.
 */
async function risksOfReplacing(file: string, keyFile: string | undefined): Promise<string[]> {
  const [there, key] = await Promise.all([file, keyFile].map((path) => path && stat(path).catch(() => undefined)));
  if (!there) return [];
  // /dev/stdout is a symlink that may resolve to a plain file, so paths in /dev are refused by name.
  if (!there.isFile() || dirname(resolve(file)) === '/dev')
    throw new InputError(`${file} is not a plain file; name the file to write`);
  if (key && key.dev === there.dev && key.ino === there.ino)
    throw new InputError(`${file} is the key file, which the backup would replace; name another file`);
  const start = await buffer(createReadStream(file, { end: 31 }));
  return start.length === 0 || isBackup(start) ? [] : [`${file} is not a Berth backup, and would be replaced`];
}

export function addBackup(program: Command, { api, output }: Context): void {
  program
    .command('backup')
    .description(
      "Save the cluster's state and keys to an encrypted file\n\nThe backup has stacks, secrets, nodes and tokens. It does not have the data in volumes.",
    )
    .argument('<file>', 'the file to write')
    .option(
      '--key-file <file>',
      'encrypt with the key in this file (default: BERTH_BACKUP_PASSPHRASE, or a prompt)',
      nonEmpty,
    )
    .addOption(forceOption())
    .addHelpText('after', examples('berth backup cluster.backup', 'berth backup --key-file backup.key cluster.backup'))
    .action(async (file: string, { keyFile, force }: { keyFile?: string } & ForceFlag) => {
      await confirmRisk({ output }, await risksOfReplacing(file, keyFile), force);
      const secret = checkLength(await backupSecret(keyFile, 'write'));
      const encrypted = await encryptBackup(await buffer(await api.download('GET /v1/backup')), secret);
      await writePrivateFile(file, encrypted).catch((error: unknown) => {
        throw new Error(`can't write ${file}: ${messageOf(error)}`);
      });
      output.result({ file: resolve(file), bytes: encrypted.length }, () => [
        `Wrote ${file}. It can't be restored without its ${keyFile ? 'key file' : 'passphrase'}.`,
      ]);
    });
}
