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

/** The backup is renamed into place, so it would replace whatever has the name: as root, even /dev/null. Gives what is at risk. */
async function checkPlace(file: string, keyFile: string | undefined): Promise<string[]> {
  const [there, key] = await Promise.all([file, keyFile].map((path) => path && stat(path).catch(() => undefined)));
  if (!there) return [];
  // /dev/stdout is a link, which may well lead to a file.
  if (!there.isFile() || dirname(resolve(file)) === '/dev')
    throw new InputError(`${file} is not a plain file; name the file to write`);
  if (key && key.dev === there.dev && key.ino === there.ino)
    throw new InputError(`${file} is the key file, which the backup would replace`);
  const start = await buffer(createReadStream(file, { end: 31 }));
  return start.length === 0 || isBackup(start) ? [] : [`${file} is not a Berth backup, and would be replaced`];
}

export function addBackup(program: Command, { cluster, output }: Context): void {
  program
    .command('backup')
    .description("write the cluster's state and keys to one encrypted file; volumes are not in it")
    .argument('<file>', 'where to write it')
    .option('--key-file <file>', 'encrypt under this key (default: BERTH_BACKUP_PASSPHRASE, else ask)', nonEmpty)
    .addOption(forceOption())
    .addHelpText('after', examples('berth backup cluster.backup', 'berth backup --key-file backup.key cluster.backup'))
    .action(async (file: string, { keyFile, force }: { keyFile?: string } & ForceFlag) => {
      await confirmRisk({ output }, await checkPlace(file, keyFile), force);
      const secret = checkLength(await backupSecret(keyFile, 'write'));
      const encrypted = await encryptBackup(await buffer(await cluster.open('GET', '/v1/backup')), secret);
      await writePrivateFile(file, encrypted).catch((error: unknown) => {
        throw new Error(`can't write ${file}: ${messageOf(error)}`);
      });
      output.result({ file: resolve(file), bytes: encrypted.length }, () => [
        `Wrote ${file}. It can't be restored without its ${keyFile ? 'key file' : 'passphrase'}.`,
      ]);
    });
}
