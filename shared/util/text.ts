const MAX_NAMED = 5;

/** For a warning: the first few in order, once each, and how many more there are. */
export function someNames(names: Iterable<string>): string {
  const all = [...new Set(names)].sort();
  return all.slice(0, MAX_NAMED).join(', ') + (all.length > MAX_NAMED ? ` and ${all.length - MAX_NAMED} more` : '');
}

/** Shorter values, such as `1` or `on`, are not hidden, because that would garble any sentence. */
export const MIN_SECRET_LENGTH = 4;

/**
 * Returns a function that hides each secret, also in its JSON-escaped spelling. Longer secrets go first, because hiding
 * one that is inside another would leave the rest of the longer one visible.
 */
export function hider(secrets: string[]): (text: string) => string {
  const spellings = secrets
    .filter(Boolean)
    .flatMap((secret) => [secret, JSON.stringify(secret).slice(1, -1)])
    .sort((a, b) => b.length - a.length);
  return (text) => spellings.reduce((rest, spelling) => rest.replaceAll(spelling, '***'), text);
}

/** Whether each word that was typed is in one of the texts, in any case. */
export function hasWords(typed: string, texts: () => (string | null | undefined)[]): boolean {
  const words = typed.toLowerCase().split(/\s+/).filter(Boolean);
  const all = words.length > 0 ? texts().join('\n').toLowerCase() : '';
  return words.every((word) => all.includes(word));
}

// biome-ignore lint/suspicious/noControlCharactersInRegex: programs write a terminal's codes into their logs
const TERMINAL_CODE = /\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]{0,2000}(?:\x07|\x1b\\)|[ -/]*[0-Z^-~])|[\x07\x0e\x0f]/g;

/** Drops colours, cursor movements, window titles, links and bells. */
export function withoutTerminalCodes(text: string): string {
  return text.replace(TERMINAL_CODE, '');
}

const BRIEF_LENGTH = 110;

/** A reason as a table has room for: its causes, without the commands that `berth why` suggests after them. */
export function briefReason(reason: string): string {
  const clauses = reason.split('; ');
  const firstAdvice = clauses.findIndex((clause, at) => at > 0 && /"berth |x-berth\./.test(clause));
  if (reason.length <= BRIEF_LENGTH) return reason;
  const causes = firstAdvice < 0 ? reason : clauses.slice(0, firstAdvice).join('; ');
  const cut =
    causes.length > BRIEF_LENGTH ? `${causes.slice(0, BRIEF_LENGTH - 1).replace(/[,;:]? \S*$/, '')}…` : causes;
  return cut.split('(').length > cut.split(')').length ? `${cut})` : cut;
}

/** The order of a name's characters: punctuation, then digits, then letters of either case. */
const NAME_ORDER = '_-,:./0123456789abcdefghijklmnopqrstuvwxyz';
const RANKS = Array.from({ length: 128 }, (_, code) => NAME_ORDER.indexOf(String.fromCharCode(code).toLowerCase()));

function endOfDigits(text: string, from: number): number {
  let end = from;
  while (text.charCodeAt(end) >= 48 && text.charCodeAt(end) <= 57) end++;
  return end;
}

/**
 * Orders names as people expect, with n2 before n10. `Intl.Collator` gives the same order, but its tables take 3 MiB of a
 * manager's memory and 5 ms of a command's start.
 */
export function compareNames(a: string, b: string): number {
  let [i, j] = [0, 0];
  while (i < a.length && j < b.length) {
    const [endA, endB] = [endOfDigits(a, i), endOfDigits(b, j)];
    const areNumbers = endA > i && endB > j;
    const [x, y] = [a.charCodeAt(i), b.charCodeAt(j)];
    const order = areNumbers ? Number(a.slice(i, endA)) - Number(b.slice(j, endB)) : (RANKS[x] ?? x) - (RANKS[y] ?? y);
    if (order) return order;
    [i, j] = areNumbers ? [endA, endB] : [i + 1, j + 1];
  }
  return a.length - i - (b.length - j) || (a === b ? 0 : a > b ? -1 : 1);
}

export function byName(a: { name: string }, b: { name: string }): number {
  return compareNames(a.name, b.name);
}
