// The flags for scheduled backups, and the passphrase or key that any backup is encrypted with.
import { resolve } from 'node:path';
import { Option } from 'commander';
import type { BackupOptions } from '../../manager/index.ts';
import { InputError } from '../../shared/util/errors.ts';
import { nonEmpty } from '../flags.ts';
import { askHidden } from '../output/prompt.ts';
import { readFlagFile } from './store-flags.ts';

export interface BackupFlags {
  backupDir?: string;
  backupKeyFile?: string;
  backupSchedule?: string;
  backupKeep?: string;
}

export function backupOptions(): Option[] {
  const options: [string, string][] = [
    ['--backup-dir <dir>', 'write scheduled backups to this directory'],
    ['--backup-key-file <file>', 'a file with the key or passphrase for scheduled backups'],
    ['--backup-schedule <cron>', "when to back up, in this machine's time zone (default: 0 3 * * *)"],
    ['--backup-keep <count>', 'how many scheduled backups to keep (default: 7)'],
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
  if (!validate(cron))
    throw new InputError(`--backup-schedule: "${cron}" is not a cron pattern; write one such as "0 3 * * *"`);
  const secret = checkLength(await readKeyFile('--backup-key-file', backupKeyFile));
  return { cron, keep: Number(keep), folder: resolve(backupDir), secret };
}

const MIN_SECRET_BYTES = 8;

export function checkLength(secret: Buffer): Buffer {
  if (secret.length >= MIN_SECRET_BYTES) return secret;
  throw new InputError(`a backup's passphrase or key needs at least ${MIN_SECRET_BYTES} characters`);
}

/**
 * Reads a key, which may be any bytes. An editor's byte order mark and final newline are dropped, so that a passphrase
 * saved in a file equals the same passphrase typed.
 */
async function readKeyFile(flag: string, path: string): Promise<Buffer> {
  const bytes = (await readFlagFile(flag, path)).toString('latin1');
  return Buffer.from(bytes.replace(/^\xef\xbb\xbf/, '').replace(/\r?\n$/, ''), 'latin1');
}

/** A backup's key: from the key file, else from BERTH_BACKUP_PASSPHRASE, else from a prompt. */
export async function backupSecret(keyFile: string | undefined, use: 'write' | 'read'): Promise<Buffer> {
  if (keyFile !== undefined) return readKeyFile('--key-file', keyFile);
  if (process.env.BERTH_BACKUP_PASSPHRASE) return Buffer.from(process.env.BERTH_BACKUP_PASSPHRASE);
  if (!process.stdin.isTTY)
    throw new InputError('a backup is encrypted: give --key-file, or set BERTH_BACKUP_PASSPHRASE');
  const [first = '', second = first] = await askHidden(['Passphrase: ', ...(use === 'write' ? ['Again: '] : [])]);
  if (first !== second) throw new InputError('the two passphrases differ; run the command again');
  return Buffer.from(first);
}
