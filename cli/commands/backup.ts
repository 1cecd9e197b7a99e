import { resolve } from 'node:path';
import { buffer } from 'node:stream/consumers';
import type { Command } from 'commander';
import { InputError, messageOf } from '../../shared/errors.ts';
import { encryptBackup } from '../../shared/host/backup-file.ts';
import { writePrivateFile } from '../../shared/host/files.ts';
import { backupSecret, checkLength } from '../backup-secret.ts';
import type { Context } from '../context.ts';
import { examples, nonEmpty } from '../flags.ts';

export function addBackup(program: Command, { cluster, output }: Context): void {
  program
    .command('backup')
    .description("write the cluster's state and keys to one encrypted file; volumes are not in it")
    .argument('<file>', 'where to write it')
    .option('--key-file <file>', 'encrypt under this key (default: BERTH_BACKUP_PASSPHRASE, else ask)', nonEmpty)
    .addHelpText('after', examples('berth backup cluster.backup', 'berth backup --key-file backup.key cluster.backup'))
    .action(async (file: string, { keyFile }: { keyFile?: string }) => {
      const secret = checkLength(await backupSecret(keyFile, 'write'));
      if (keyFile !== undefined && resolve(keyFile) === resolve(file))
        throw new InputError(`${file} is the key file, which the backup would replace`);
      const encrypted = await encryptBackup(await buffer(await cluster.open('GET', '/v1/backup')), secret);
      await writePrivateFile(file, encrypted).catch((error: unknown) => {
        throw new Error(`can't write ${file}: ${messageOf(error)}`);
      });
      output.result({ file: resolve(file), bytes: encrypted.length }, () => [
        `Wrote ${file}. It can't be restored without its ${keyFile ? 'key file' : 'passphrase'}.`,
      ]);
    });
}
