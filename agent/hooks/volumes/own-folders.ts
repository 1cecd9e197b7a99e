/** Berth's own folders inside a user's folder. No copy includes them. */
export const OWN_FOLDERS = ['.berth-staging-*', '.berth-superseded-*'];

export function isOwnFolder(name: string): boolean {
  return OWN_FOLDERS.some((pattern) => name.startsWith(pattern.slice(0, -1)));
}
