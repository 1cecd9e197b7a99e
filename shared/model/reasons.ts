import { hider, MIN_SECRET_LENGTH } from '../util/text.ts';
import type { ContainerSpec } from './spec.ts';

// Keeps secrets out of tasks' reasons. Any read token can see a reason, and an engine, a health check or a hook may
// quote whatever the container was given. The agent hides those values before it logs or reports a reason, and the
// manager does so again before it stores one.

/** A container's spec, or as much of it as is known. The values to hide come from it. */
export type KnownSpec = Partial<ContainerSpec>;

const HIDDEN = '***';
const UNKNOWN: KnownSpec = {};
const SECRET_KEY = /pass|secret|token|key|cred|auth/i;
/** What a shell, or an error that quotes a word, puts between words. */
const BETWEEN_WORDS = /[\s\p{Cc}"'`;|&<>()[\]{}\\,]+/u;
const LETTERS_AND_DIGITS = new RegExp(`[\\p{L}\\p{N}]{${MIN_SECRET_LENGTH},}`, 'gu');
/** A word that may also occur in Berth's own sentence, as `exit` does in "exit code 1", and so is not hidden there. */
const ORDINARY_WORD = /^(?:[A-Za-z][a-z]{0,10}[.:]?|[\d.]{1,7})$/;

/** Matches a reason that quotes a program's name, as group 2. A very long name was cut off before its closing words. */
const QUOTES_PROGRAM = /(executable "|(?<=^|: |\()")(.*?(?="? not found in the image|"? is not executable)|.{580,})/s;
/** Matches a reason that quotes the output of an engine, a health check or a hook, as group 2. */
const QUOTES_OUTPUT =
  /((?:health check|hook failed) \(exit code -?\d+: |can't (?:create|start) the container: |hook could not be run: )(.*?)(?=\)?(?:; restarting|; gave up after \d+ restarts?)?$)/s;

/** The program's name in a command's first word, with the rest hidden: `app --token x` and `TOKEN=x` lose their `x`. */
export function programOf(firstWord: string): string {
  const [start = ''] = /^\s*(?:-\w|[\p{L}\p{N}_./+-]*)/u.exec(firstWord) ?? [];
  const rest = firstWord.slice(start.length);
  return start.trim() + (rest.trim() && (/^[\s=]/.exec(rest)?.[0].replace(/\s/, ' ') ?? '') + HIDDEN);
}

function commandsOf({ entrypoint = [], command = [], healthcheck, settings }: KnownSpec): string[][] {
  const hooks = [...(settings?.postStart ?? []), ...(settings?.preStop ?? [])];
  return [[...entrypoint, ...command], healthcheck?.test?.slice(1) ?? [], ...hooks.map((hook) => hook.command)];
}

/** The environment's values. A short one is given as `KEY=value`, since hiding it everywhere would garble the text. */
function environmentValuesOf({ environment, settings }: KnownSpec): string[] {
  const hooks = [...(settings?.postStart ?? []), ...(settings?.preStop ?? [])];
  return [environment, ...hooks.map((hook) => hook.environment)]
    .flatMap((variables) => Object.entries(variables ?? {}))
    .map(([key, value]) => (value.trim().length < MIN_SECRET_LENGTH ? `${key}=${value}` : value.trim()));
}

/** The drivers' options that are named like passwords, with those of a list such as `o: user=a,password=b`. */
export function passwordsOf({
  mounts = [],
  networks = [],
  deviceRequests = [],
  logging,
  settings,
}: KnownSpec): string[] {
  const entries = [
    ...mounts.map((mount) => (mount.type === 'csi' ? mount.context : mount.type === 'volume' && mount.driverOptions)),
    ...networks.flatMap(({ driverOptions, ipam }) => [driverOptions, ipam?.options]),
    ...deviceRequests.map(({ options }) => options),
    logging?.options,
    settings?.storageOptions,
  ].flatMap((options) => Object.entries(options || {}));
  const flags = mounts.flatMap((mount) => (mount.type === 'csi' && mount.mountFlags) || []);
  const listed = [...entries.map(([, value]) => value), ...flags].flatMap((list) => list.split(','));
  return [...entries.map(([key, value]) => `${key}=${value}`), ...listed].flatMap((option) => {
    const [, key = '', value = ''] = /^([^=]*)=(.*)$/s.exec(option) ?? [];
    return SECRET_KEY.test(key) && value.length >= MIN_SECRET_LENGTH ? value : [];
  });
}

/**
 * The parts of a spec that the API shows anyway, so need no hiding. With `PGDATA: /data`, a reason may still name
 * `/data`.
 */
function shownOf({
  image,
  mounts = [],
  files = [],
  ports,
  devices,
  networks = [],
  shares,
  settings,
}: KnownSpec): string {
  const paths = [...mounts, ...files].map((mount) => ['source' in mount && mount.source, mount.target]);
  const names = [networks.map(({ name }) => name), settings?.containerName];
  return JSON.stringify([image, paths, ports, devices, shares, names]);
}

/** Hides `password=x` and a URL's password, in text that no spec describes, such as a mount's error. */
export function hidePasswords(text: string): string {
  return text
    .replace(/((?:pass(?:word|wd)?2?|secret|token)=)[^\s,]*[^\s,:"]/gi, `$1${HIDDEN}`)
    .replace(/(\/\/[^\s/:@]*:)[^\s/@]+@/g, `$1${HIDDEN}@`);
}

/** Hides a container's environment values, passwords, and each word of its commands but their programs. */
class Secrets {
  private readonly values: string[];
  private readonly passwords: string[];
  /** Each argument whole, and each word of each. */
  private readonly words: string[];
  private readonly shortWords: Set<string>;
  private readonly programs: string[];
  private readonly shown: string;

  constructor(given: KnownSpec) {
    const commands = commandsOf(given);
    this.programs = commands.map(([first = '']) => programOf(first).replace(/[ =]?\*+$/, ''));
    const parts = commands.flat().flatMap((argument) => [argument.trim(), ...argument.split(BETWEEN_WORDS)]);
    const words = [...new Set(parts)].filter((word) => /[\p{L}\p{N}]/u.test(word) && !this.programs.includes(word));
    this.words = words.filter((word) => word.length >= MIN_SECRET_LENGTH);
    this.shortWords = new Set(words.filter((word) => word.length < MIN_SECRET_LENGTH));
    this.values = environmentValuesOf(given);
    this.passwords = passwordsOf(given);
    this.shown = shownOf(given);
  }

  inProgram(firstWord: string): string {
    return programOf(hider(this.values)(firstWord));
  }

  /** Output may hold a part of a value: the password of a URL, or as much of a token as there was room for. */
  inOutput(output: string): string {
    const whole = [...this.values, ...this.passwords, ...this.words];
    const all = [...this.values, ...this.passwords, ...this.words.filter((word) => !/\s/.test(word))].join('\n');
    const named = output.replace(/(exec: \\?")(.*?)(\\?": )/s, (_, a, word, b) => a + this.inProgram(word) + b);
    return hidePasswords(hider(whole)(named))
      .replace(LETTERS_AND_DIGITS, (part) => (all.includes(part) ? HIDDEN : part))
      .replace(/[^\s"'`]*[^\s"'`:,]/g, (word) => (this.shortWords.has(word) ? HIDDEN : word));
  }

  /** Cleans a sentence that Berth wrote. Its ordinary words stay, even if a command contains the same words. */
  inSentence(sentence: string, service: string): string {
    const mayBeSecret = (word: string): boolean =>
      sentence.includes(word) && !ORDINARY_WORD.test(word) && !`${service} ${this.shown}`.includes(word);
    return hidePasswords(hider([...this.passwords, ...[...this.values, ...this.words].filter(mayBeSecret)])(sentence));
  }
}

const known = new WeakMap<KnownSpec, Secrets>();

function secretsOf(given: KnownSpec): Secrets {
  const secrets = known.get(given) ?? new Secrets(given);
  known.set(given, secrets);
  return secrets;
}

/** Cleans what an engine, a health check or a hook said about a container. */
export function cleanOutput(output: string, given: KnownSpec): string {
  return secretsOf(given).inOutput(output);
}

/** Cleans a task's reason, or a message that ends in one. Cleaning it again changes nothing. */
export function cleanReason(reason: string, given: KnownSpec, service = ''): string {
  const secrets = secretsOf(given);
  const output = QUOTES_OUTPUT.exec(reason);
  const quote = output ?? QUOTES_PROGRAM.exec(reason);
  if (!quote) return secrets.inSentence(reason, service);
  const [whole, opening = '', quoted = ''] = quote;
  // A command in the container may print one of its secrets, whose content is not known here.
  const mayHoldSecret =
    opening.includes('exit code') && given.files?.some((file) => file.kind === 'secret' || file.template);
  const cleaned = mayHoldSecret ? HIDDEN : output ? secrets.inOutput(quoted) : secrets.inProgram(quoted);
  const [before, after] = [reason.slice(0, quote.index), reason.slice(quote.index + whole.length)];
  return `${cleanReason(before, given, service)}${opening}${cleaned}${cleanReason(after, given, service)}`;
}

/**
 * Cleans a reason whose container's spec is gone. All quoted output is hidden, since none of it is known to be safe.
 */
export function withoutOutput(reason: string): string {
  return cleanReason(reason.replace(QUOTES_OUTPUT, `$1${HIDDEN}`), UNKNOWN);
}

/**
 * Cleans a line of a container's log. When `app --token x` is one word, Docker's init or the image's entrypoint
 * quotes it there as the program that was not found.
 */
export function logCleaner({ entrypoint = [], command = [], settings }: KnownSpec): (line: string) => string {
  const [firstWord = ''] = [...entrypoint, ...command];
  if (programOf(firstWord) === firstWord) return (line) => line;
  const [first = '', ...others] = firstWord.trim().split(/\s*\n\s*/);
  // An image whose entrypoint is `sh -c` runs such a word as a script, and may well print a line of it.
  const hide = hider(entrypoint.length > 0 || settings?.init ? others : []);
  return (line) => hide(line.replaceAll(first, () => programOf(first)));
}
