// Finds the programs that a command line would start, as far as its text shows.

/** What runs the rest of its line: a variable's assignment, a wrapper, or one that takes a user first. */
const WRAPPER =
  /^(?:\w+=\S*|--|exec|env|nohup|(?:\S*\/)?(?:tini|dumb-init|\S*entrypoint\S*)|(?:\S*\/)?(?:gosu|su-exec) \S+)(?: |$)/;
const SHELL = /^(?:\S*\/)?(?:a|ba|da|z)?sh -\w*c /;

/** `sh -c 'cd /; exec gosu db postgres -B 8'` has `cd /` and `postgres -B 8`. Quotes are not understood, but dropped. */
export function commandsIn(words: string[]): string[][] {
  const line = words.join(' ');
  const parts = SHELL.test(line) ? line.replace(SHELL, '').split(/[;&|()\n]/) : [line];
  return parts.flatMap((part) => {
    const own = part
      .replace(/["']|\d?[<>]+ ?\S*/g, '')
      .split(/\s+/)
      .filter(Boolean);
    // A wrapper is at most two words, and a line that has more than a few is no real command.
    for (let count = 0; count < 10; count++) {
      const wrapper = WRAPPER.exec(own.slice(0, 2).join(' '))?.[0];
      if (wrapper) own.splice(0, wrapper.trim().split(' ').length);
    }
    return own.length > 0 ? [own] : [];
  });
}
