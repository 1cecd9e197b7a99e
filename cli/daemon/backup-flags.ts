import { resolve } from 'node:path';
import { Option } from 'commander';
import type { BackupOptions } from '../../manager/index.ts';
import { InputError } from '../../shared/util/errors.ts';
import { nonEmpty } from '../flags.ts';
import { askUnseen } from '../output/prompt.ts';
import { readFlagFile } from './store-flags.ts';

export interface BackupFlags {
  backupDir?: string;
  backupKeyFile?: string;
  backupSchedule?: string;
  backupKeep?: string;
}

export function backupOptions(): Option[] {
  const options: [string, string][] = [
    ['--backup-dir <dir>', 'write backups here, on a schedule'],
    ['--backup-key-file <file>', 'the key or passphrase that they are encrypted under'],
    ['--backup-schedule <cron>', "when, in this machine's time (default: 0 3 * * *)"],
    ['--backup-keep <count>', 'how many are kept (default: 7)'],
  ];
  return options.map(([flags, description]) => new Option(flags, description).argParser(nonEmpty));
}

export async function backupSettings(flags: BackupFlags): Promise<BackupOptions | undefined> {
  const { backupDir, backupKeyFile, backupSchedule, backupKeep } = flags;
  if ((backupDir ?? backupKeyFile ?? backupSchedule ?? backupKeep) === undefined) return undefined;
  if (backupDir === undefined || backupKeyFile === undefined)
    throw new InputError('scheduled backups need both --backup-dir and --backup-key-file');
  const [cron, keep] = [backupSchedule ?? '0 3 * * *', backupKeep ?? '7'];
  if (!/^[1-9]\d{0,3}$/.test(keep)) throw new InputError('--backup-keep: write a number from 1 to 9999');
  const { validate } = await import('node-cron');
  if (!validate(cron)) throw new InputError(`--backup-schedule: "${cron}" is no cron pattern, such as "0 3 * * *"`);
  const secret = checkLength(await readKeyFile('--backup-key-file', backupKeyFile));
  return { cron, keep: Number(keep), folder: resolve(backupDir), secret };
}

const MIN_SECRET_BYTES = 8;

export function checkLength(secret: Buffer): Buffer {
  if (secret.length >= MIN_SECRET_BYTES) return secret;
  throw new InputError(`a backup's passphrase or key needs at least ${MIN_SECRET_BYTES} characters`);
}

/** Any bytes. What an editor adds around a passphrase doesn't count, so that typing it opens the backup too. */
export async function readKeyFile(flag: string, path: string): Promise<Buffer> {
  const bytes = (await readFlagFile(flag, path)).toString('latin1');
  return Buffer.from(bytes.replace(/^\xef\xbb\xbf/, '').replace(/\r?\n$/, ''), 'latin1');
}

export async function backupSecret(keyFile: string | undefined, use: 'write' | 'read'): Promise<Buffer> {
  if (keyFile !== undefined) return readKeyFile('--key-file', keyFile);
  if (process.env.BERTH_BACKUP_PASSPHRASE) return Buffer.from(process.env.BERTH_BACKUP_PASSPHRASE);
  if (!process.stdin.isTTY)
    throw new InputError('a backup is encrypted: give --key-file, or set BERTH_BACKUP_PASSPHRASE');
  const [first = '', second = first] = await askUnseen(['Passphrase: ', ...(use === 'write' ? ['Again: '] : [])]);
  if (first !== second) throw new InputError('the two passphrases differ');
  return Buffer.from(first);
}
