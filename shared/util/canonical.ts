import { createHash } from 'node:crypto';

/** JSON that is the same whatever order the keys were written in. */
export function canonicalJson(value: unknown): string {
  return JSON.stringify(value, (_key, item: unknown) =>
    item !== null && typeof item === 'object' && !Array.isArray(item)
      ? Object.fromEntries(Object.entries(item).sort(([a], [b]) => (a < b ? -1 : 1)))
      : item,
  );
}

/** Whether two plain values would be stored alike: the order of keys, and keys that are undefined, don't count. */
export function sameContent(a: unknown, b: unknown): boolean {
  if (Object.is(a, b) || a === b) return true;
  if (typeof a !== 'object' || typeof b !== 'object' || a === null || b === null) return false;
  if (Array.isArray(a) || Array.isArray(b)) {
    const areAsLong = Array.isArray(a) && Array.isArray(b) && a.length === b.length;
    return areAsLong && a.every((item, index) => sameContent(item, b[index]));
  }
  const [ours, theirs] = [a, b] as [Record<string, unknown>, Record<string, unknown>];
  return (
    Object.keys(ours).every((key) => sameContent(ours[key], Object.hasOwn(theirs, key) ? theirs[key] : undefined)) &&
    Object.keys(theirs).every((key) => theirs[key] === undefined || Object.hasOwn(ours, key))
  );
}

export function sha256(data: string | Uint8Array): string {
  return createHash('sha256').update(data).digest('base64url');
}
