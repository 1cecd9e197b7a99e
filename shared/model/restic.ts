// How a restic repository is named, and which of restic's variables it takes.
import { InputError } from '../util/errors.ts';

/** By the scheme of a repository: the variables that hold its credentials and settings. */
const BACKENDS = new Map<string, RegExp | undefined>([
  ['sftp', undefined],
  ['s3', /^AWS_/],
  ['rest', /^RESTIC_REST_/],
  ['b2', /^B2_/],
  ['azure', /^AZURE_/],
  ['gs', /^GOOGLE_/],
  ['swift', /^(OS|ST)_/],
  ['rclone', /^RCLONE_/],
]);
const FOR_ANY_BACKEND = /^RESTIC_(CACERT|TLS_CLIENT_CERT|COMPRESSION|PACK_SIZE)$/;
const URL_PASSWORD = /^(.*?\/\/[^/:@]*:)(.*)(@[^@]*)$/s;

/** All that restic needs to open a repository. */
export interface RepositoryAccess {
  repository: string;
  password: string;
  environment: Record<string, string>;
}

export function isResticVariable(repository: string, name: string): boolean {
  const own = BACKENDS.get(repository.split(':')[0] ?? '');
  return /^\w+$/.test(name) && (FOR_ANY_BACKEND.test(name) || own?.test(name) === true);
}

export function passwordInUrl(repository: string): string | undefined {
  return URL_PASSWORD.exec(repository)?.[2];
}

export function shownRepository(repository: string): string {
  return repository.replace(URL_PASSWORD, '$1***$3');
}

/** Gives an absolute path, or a place in restic's spelling. Throws InputError for anything else. */
export function readRepository(typed: string): string {
  const repository = typed.replace(/^local:/, '');
  if (/\p{Cc}/u.test(repository)) throw new InputError("the repository's name has a control character in it");
  const [, scheme] = /^([^/:]*):./.exec(repository) ?? [];
  if (repository.startsWith('/') || BACKENDS.has(scheme ?? '')) return repository;
  const schemes = [...BACKENDS.keys()].map((each) => `${each}:`).join(', ');
  throw new InputError(
    scheme === undefined
      ? `${repository} is a relative path; give the folder's whole path on the manager's host`
      : `${shownRepository(repository)} is not a repository; give an absolute path, or begin with one of ${schemes}`,
  );
}
