import { InputError } from '../util/errors.ts';

// Version ranges for the `version` and `semver` operators. The semver package isn't used, because it can't parse
// versions that hosts report, such as `24.04`, `535.104.05` or those with four numbers.

interface Version {
  numbers: bigint[];
  prerelease: string[];
}

const VERSION = /^v?(\d+(?:\.\d+)*)(?:(?:-|(?=[a-z]))([\w~-]+(?:\.[\w~-]+)*))?(?:\+[\w.~+-]*)?$/i;

function readVersion(text: string): Version | undefined {
  const [, numbers, prerelease] = VERSION.exec(text.trim()) ?? [];
  return numbers ? { numbers: numbers.split('.').map(BigInt), prerelease: prerelease?.split('.') ?? [] } : undefined;
}

export function compare<T extends string | number | bigint>(left: T, right: T): number {
  return left < right ? -1 : Number(left > right);
}

/** Compares the first `length` numbers of two versions. A missing number counts as 0. */
function compareNumbers(
  left: Version,
  right: Version,
  length = Math.max(left.numbers.length, right.numbers.length),
): number {
  for (let index = 0; index < length; index++) {
    const order = compare(left.numbers[index] ?? 0n, right.numbers[index] ?? 0n);
    if (order !== 0) return order;
  }
  return 0;
}

function comparePrereleases(left: string[], right: string[]): number {
  if (left.length === 0 || right.length === 0) return right.length - left.length;
  for (const [index, mine] of left.entries()) {
    const theirs = right[index];
    if (theirs === undefined) break;
    const [mineIsNumber, theirsIsNumber] = [/^\d+$/.test(mine), /^\d+$/.test(theirs)];
    if (mineIsNumber !== theirsIsNumber) return mineIsNumber ? -1 : 1;
    const order = mineIsNumber ? compare(BigInt(mine), BigInt(theirs)) : compare(mine, theirs);
    if (order !== 0) return order;
  }
  return left.length - right.length;
}

export const ORDERS = {
  '<': (order: number): boolean => order < 0,
  '<=': (order: number): boolean => order <= 0,
  '>': (order: number): boolean => order > 0,
  '>=': (order: number): boolean => order >= 0,
};

const SIGNS: Record<string, (order: number) => boolean> = {
  ...ORDERS,
  '!=': (order) => order !== 0,
  '~>': ORDERS['>='],
};

/** `version` has `~>`, and accepts a prerelease only if the bound is a prerelease of the same version. */
type Dialect = 'version' | 'semver';

function readRange(text: string, dialect: Dialect): (version: Version) => boolean {
  const [, sign = '=', rest = ''] = /^(~>|[<>!=]=|[<>=])?(.*)$/s.exec(text) ?? [];
  if (sign === '~>' && dialect === 'semver') throw new InputError('semver has no ~>; use version, or >= and <');
  const bound = readVersion(rest);
  if (!bound) throw new InputError(`"${text}" is not a version range; write it like ">= 1.2" or ">= 1.2, < 2"`);
  const accepts = SIGNS[sign] ?? ((order: number): boolean => order === 0);
  const fixedNumbers = sign === '~>' ? Math.max(1, bound.numbers.length - 1) : 0;
  return (version) => {
    const order = compareNumbers(version, bound);
    const isNamed = bound.prerelease.length > 0 && order === 0;
    if (dialect === 'version' && version.prerelease.length > 0 && !isNamed) return false;
    if (compareNumbers(version, bound, fixedNumbers) !== 0) return false;
    return accepts(order || comparePrereleases(version.prerelease, bound.prerelease));
  };
}

/** Parses comma-separated ranges, all of which must hold. Text that is not a version matches none. */
export function inRanges(text: string, dialect: Dialect): (actual: string) => boolean {
  const ranges = text.split(',').map((range) => readRange(range.trim(), dialect));
  return (actual) => {
    const version = readVersion(actual);
    return version !== undefined && ranges.every((holds) => holds(version));
  };
}
