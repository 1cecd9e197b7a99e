const MAX_NAMED = 5;

/** For a warning: the first few in order, once each, and how many more there are. */
export function someNames(names: Iterable<string>): string {
  const all = [...new Set(names)].sort();
  return all.slice(0, MAX_NAMED).join(', ') + (all.length > MAX_NAMED ? ` and ${all.length - MAX_NAMED} more` : '');
}
