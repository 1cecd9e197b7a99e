import { createInterface } from 'node:readline';
import { Writable } from 'node:stream';

/** Prompts on the terminal without echoing the answers, for tokens and passphrases. Throws at Ctrl-C or Ctrl-D. */
export async function askHidden(questions: string[]): Promise<string[]> {
  const output = new Writable({ write: (_chunk, _encoding, done) => done() });
  const terminal = createInterface({ input: process.stdin, output, terminal: true });
  // readline's `question` won't do: it drops a second line pasted with the first, and hangs if the input ends.
  const lines = terminal[Symbol.asyncIterator]();
  const answers: string[] = [];
  try {
    for (const question of questions) {
      process.stderr.write(question);
      const { done, value } = await lines.next();
      process.stderr.write('\n');
      if (done) throw new Error('cancelled');
      answers.push(value);
    }
    return answers;
  } finally {
    terminal.close();
  }
}
