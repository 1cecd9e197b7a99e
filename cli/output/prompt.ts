import { createInterface } from 'node:readline';
import { Writable } from 'node:stream';

/** Asks on the terminal, and shows nothing of the answers. Throws at Ctrl-C or Ctrl-D. */
export async function askUnseen(questions: string[]): Promise<string[]> {
  const output = new Writable({ write: (_chunk, _encoding, done) => done() });
  const terminal = createInterface({ input: process.stdin, output, terminal: true });
  // Not `question`, which drops a second line that was pasted with the first, and never settles once the input ends.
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
