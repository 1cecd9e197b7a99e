// Finds the newer tags of the same shape as an image's: `16.4-alpine` for `16.3-alpine`, but not `17` or `16.4`.

import type { NewerTags } from '../state/images.ts';

interface Version {
  /** The tag's text around its numbers, and how many of those there are. */
  shape: string;
  numbers: number[];
}

function versionOf(tag: string): Version | undefined {
  const [, prefix, digits, suffix] = /^(\D*)(\d+(?:\.\d+)*)(.*)$/.exec(tag) ?? [];
  // Some images are tagged with a commit's hash, whose digits are no version.
  if (digits === undefined || /^[0-9a-f]{5}/.test(suffix ?? '')) return undefined;
  const numbers = digits.split('.').map(Number);
  return { shape: `${prefix} ${numbers.length} ${suffix}`, numbers };
}

export function isVersionTag(tag: string): boolean {
  return versionOf(tag) !== undefined;
}

function compare(a: Version, b: Version): number {
  return a.numbers.map((number, at) => number - (b.numbers[at] ?? 0)).find(Boolean) ?? 0;
}

export function newerTags(tag: string, tags: string[]): NewerTags {
  const own = versionOf(tag);
  if (!own) return {};
  // A date, such as 20240329 beside 3, is of another shape.
  const mostDigits = String(own.numbers[0]).length + 1;
  const newer = tags
    .flatMap((name) => {
      const version = versionOf(name);
      const isAlike = version?.shape === own.shape && String(version.numbers[0]).length <= mostDigits;
      return isAlike && compare(version, own) > 0 ? { name, ...version } : [];
    })
    .sort((a, b) => compare(b, a));
  const newestKeeping = (count: number): string | undefined =>
    newer.find(({ numbers }) => own.numbers.slice(0, count).every((number, at) => number === numbers[at]))?.name;
  return { patch: newestKeeping(2), minor: newestKeeping(1), major: newestKeeping(0) };
}

/** The image's name with another tag. */
export function retagged(image: string, tag: string): string {
  return `${image.replace(/:[^:/]*$/, '')}:${tag}`;
}
