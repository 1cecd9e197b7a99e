// The flags that open a restic repository and choose a snapshot in it, for `berth snapshot` and `berth restore`.
import { readFile } from 'node:fs/promises';
import { InvalidArgumentError, Option } from 'commander';
import { isResticVariable, type RepositoryAccess, readRepository } from '../../shared/model/restic.ts';
import { InputError } from '../../shared/util/errors.ts';
import { whyUnreadable } from '../../shared/util/fs.ts';
import { nonEmpty, readSinceMs } from '../flags.ts';

export interface RepositoryFlags {
  passwordFile?: string;
  envFile?: string;
}

export interface At {
  id?: string;
  atMs?: number;
}

export function repositoryOptions(): Option[] {
  return [
    new Option('--password-file <file>', "the file that holds the repository's password"),
    new Option(
      '--env-file <file>',
      "restic's variables, such as AWS_ACCESS_KEY_ID, as NAME=VALUE lines (default: this shell's)",
    ),
  ].map((option) => option.argParser(nonEmpty));
}

function readAt(text: string): At {
  if (/^[0-9a-f]{8,64}$/.test(text)) return { id: text };
  try {
    // A bare number would be read as seconds, and is more likely part of an id.
    if (!/^\d+$/.test(text)) return { atMs: readSinceMs(text, Date.now()) };
  } catch {
    // The error below names all three forms.
  }
  throw new InvalidArgumentError(
    "write a snapshot's id, a time such as 2026-01-31T08:00, or a duration ago such as 2d",
  );
}

export function atOption(): Option {
  const description = "a snapshot's id, or the newest one up to a time (2026-01-31T08:00) or a duration ago (2d)";
  return new Option('--at <id|time>', `${description} (default: the newest)`).argParser(readAt);
}

/** Decodes as restic does: UTF-8, or UTF-16 after a byte order mark. */
async function readText(file: string): Promise<string> {
  const bytes = await readFile(file).catch((error: unknown) => {
    throw new InputError(`can't read ${file}: ${whyUnreadable(error)}`);
  });
  const encoding = { fffe: 'utf-16le', feff: 'utf-16be' }[bytes.toString('hex', 0, 2)] ?? 'utf-8';
  try {
    const text = new TextDecoder(encoding, { fatal: true }).decode(bytes);
    if (!text.includes('\0')) return text;
  } catch {
    // Reported below.
  }
  throw new InputError(`${file} is not text; "head -c 32 /dev/urandom | base64" makes a good password`);
}

async function readVariables(file: string, repository: string): Promise<[string, string][]> {
  return (await readText(file)).split(/\r?\n/).flatMap((line, index): [string, string][] => {
    if (/^\s*(#|$)/.test(line)) return [];
    const [, name, value = ''] = /^\s*(?:export\s+)?(\w+)=(.*)$/.exec(line) ?? [];
    if (!name) throw new InputError(`${file}:${index + 1}: write NAME=VALUE`);
    // A file that was written for restic itself may have these, and the command line has given both.
    if (/^RESTIC_(REPOSITORY|PASSWORD)/.test(name)) return [];
    if (!isResticVariable(repository, name))
      throw new InputError(
        `${file}:${index + 1}: ${name} is not one of restic's variables for that kind of repository`,
      );
    return [[name, value.trim().replace(/^(["'])(.*)\1$/, '$2')]];
  });
}

export async function readAccess(typed: string, { passwordFile, envFile }: RepositoryFlags): Promise<RepositoryAccess> {
  const repository = readRepository(typed);
  if (passwordFile === undefined) throw new InputError("give the repository's password with --password-file FILE");
  // restic trims a password file in the same way, so the same file opens the repository without Berth.
  const password = (await readText(passwordFile)).replace(/^\p{White_Space}+|\p{White_Space}+$/gu, '');
  if (password === '') throw new InputError(`${passwordFile} is empty`);
  const variables = envFile
    ? await readVariables(envFile, repository)
    : Object.entries(process.env).flatMap(([name, value]) =>
        value && isResticVariable(repository, name) ? [[name, value]] : [],
      );
  return { repository, password, environment: Object.fromEntries(variables) };
}
