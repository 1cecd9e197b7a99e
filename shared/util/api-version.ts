/**
 * Compares two versions of Docker's API, such as 1.9 and 1.41. `localeCompare` would load 3 MiB of collation tables.
 */
export function isOlder(version: string, other: string): boolean {
  const rank = (text: string): number => {
    const [major = 0, minor = 0] = text.split('.').map(Number);
    return major * 1000 + minor;
  };
  return rank(version) < rank(other);
}
