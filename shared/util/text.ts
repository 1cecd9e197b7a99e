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
