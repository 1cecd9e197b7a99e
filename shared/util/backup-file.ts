import { createCipheriv, createDecipheriv, randomBytes, scrypt } from 'node:crypto';
import { InputError } from './errors.ts';

// A backup file is the line `berth-backup 1`, a salt, a nonce, the content under AES-256-GCM, and the tag.

const FORMAT = 1;
const FIRST_LINE = Buffer.from(`berth-backup ${FORMAT}\n`);
const SALT_BYTES = 16;
const NONCE_BYTES = 12;
const TAG_BYTES = 16;
const HEADER_BYTES = FIRST_LINE.length + SALT_BYTES + NONCE_BYTES;
/** scrypt's cost: only 32 MiB, which a Raspberry Pi can spare, and three passes to make up for that. */
const COST = { N: 2 ** 15, r: 8, p: 3, maxmem: 64 * 1024 ** 2 };

function keyFor(secret: Buffer, header: Buffer): Promise<Buffer> {
  const salt = header.subarray(FIRST_LINE.length, -NONCE_BYTES);
  return new Promise((resolve, reject) =>
    scrypt(secret, salt, 32, COST, (error, key) => (error ? reject(error) : resolve(key))),
  );
}

export async function encryptBackup(content: Buffer, secret: Buffer): Promise<Buffer> {
  const header = Buffer.concat([FIRST_LINE, randomBytes(SALT_BYTES + NONCE_BYTES)]);
  const cipher = createCipheriv('aes-256-gcm', await keyFor(secret, header), header.subarray(-NONCE_BYTES));
  return Buffer.concat([header, cipher.update(content), cipher.final(), cipher.getAuthTag()]);
}

function formatOf(file: Buffer): string | undefined {
  return /^berth-backup (\d+)\n/.exec(file.toString('latin1', 0, 32))?.[1];
}

/** Whether a file is a backup, judged by its first bytes. */
export function isBackup(start: Buffer): boolean {
  return formatOf(start) !== undefined;
}

/** Throws InputError, with `name` in it, for a file that isn't a whole backup under this secret. */
export async function decryptBackup(file: Buffer, secret: () => Promise<Buffer>, name: string): Promise<Buffer> {
  const format = formatOf(file);
  if (format === undefined) throw new InputError(`${name} is not a Berth backup`);
  if (Number(format) !== FORMAT) throw new InputError(`${name} was written by a later release of Berth; upgrade`);
  if (file.length < HEADER_BYTES + TAG_BYTES) throw new InputError(`${name} was cut short`);
  const header = file.subarray(0, HEADER_BYTES);
  const cipher = createDecipheriv('aes-256-gcm', await keyFor(await secret(), header), header.subarray(-NONCE_BYTES));
  cipher.setAuthTag(file.subarray(-TAG_BYTES));
  try {
    return Buffer.concat([cipher.update(file.subarray(HEADER_BYTES, -TAG_BYTES)), cipher.final()]);
  } catch {
    throw new InputError(`${name}: the passphrase or key is wrong, or the file is damaged`);
  }
}
