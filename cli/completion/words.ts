/** A quote may be open, since the line ends at the cursor. */
const PART = /'([^']*)'?|"((?:[^"\\]|\\.?)*)"?|\\(.?)|(\s+)|([^\s'"\\]+)/gs;

/** Splits a command line as shells do, and expands nothing. The last word is empty if the line ends in a space. */
export function splitLine(line: string): string[] {
  const words = [''];
  for (const [, single, double, escaped, space, plain] of line.trimStart().matchAll(PART)) {
    if (space) words.push('');
    else words[words.length - 1] += single ?? double?.replace(/\\(["\\$`])/g, '$1') ?? escaped ?? plain ?? '';
  }
  return words;
}
