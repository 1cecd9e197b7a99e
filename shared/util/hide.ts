/** Shorter values, such as `1` or `on`, would riddle any sentence. */
export const MIN_SECRET_LENGTH = 4;

/** Hides each secret, also as a quoted text spells it. The longest goes first, or one inside it would leave the rest bare. */
export function hider(secrets: string[]): (text: string) => string {
  const spellings = secrets
    .filter(Boolean)
    .flatMap((secret) => [secret, JSON.stringify(secret).slice(1, -1)])
    .sort((a, b) => b.length - a.length);
  return (text) => spellings.reduce((rest, spelling) => rest.replaceAll(spelling, '***'), text);
}
