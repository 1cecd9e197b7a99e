// Makes text safe and short enough to print.
/** Control characters, line separators, and the marks that reorder the text around them. */
const UNSAFE = /[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu;
// biome-ignore lint/suspicious/noControlCharactersInRegex: it finds the colour codes that programs put in their logs
const COLOUR = /\x1b\[[\d;]*m/g;
const TOKEN = /berth1_[\w-]{16,}/g;
const SHORT_ESCAPES: Record<string, string> = { '\n': '\\n', '\r': '\\r', '\t': '\\t' };

function spell(character: string): string {
  return SHORT_ESCAPES[character] ?? `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`;
}

/**
 * Escapes control characters, so that text can't move the cursor or fake a line of Berth's. Those in `keep` are left.
 */
export function printable(text: string, keep: string = ''): string {
  return text.replace(UNSAFE, (character) => (keep.includes(character) ? character : spell(character)));
}

/** A line of a container's log, without its colours and its line ending. */
export function plainLogText(text: string): string {
  return printable(text.replace(COLOUR, '').replace(/\r?\n?$/, ''), '\t');
}

/** Redacts tokens. Errors quote what was typed, so a token after a misspelt flag would otherwise reach a CI log. */
export function withoutTokens(text: string): string {
  return text.replace(TOKEN, 'berth1_…');
}

/** Joins the first few items, and says how many more there are. */
export function shortList(items: string[], most: number = 6, separator: string = ', '): string {
  if (items.length <= most + 1) return items.join(separator);
  return `${items.slice(0, most).join(separator)} and ${items.length - most} more`;
}

export function shortImage(image: string): string {
  return image.replace(/(@sha256:[0-9a-f]{12})[0-9a-f]+$/, '$1');
}

/** Quotes text as one shell word, for a command that the user is told to run. */
export function shellWord(text: string): string {
  if (/^[\w./:=,-]+$/.test(text)) return text;
  // Control characters are never printed, so they are written as `$'\uXXXX'` for the shell to expand.
  const spelt = (character: string): string => `'$'\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}''`;
  return `'${text.replaceAll("'", "'\\''").replace(/\p{Cc}/gu, spelt)}'`;
}
