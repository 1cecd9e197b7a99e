import { defaultDataDir } from '../credential.ts';

function shellWord(text: string): string {
  return /^[\w./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}

/** Names the command that prints a token, and no token: a daemon's output ends up in the journal. */
export function howToJoin(dataDir: string): string[] {
  const isDefault = dataDir === defaultDataDir(process.env, process.getuid?.());
  return [
    'To add a machine:',
    `  here:   berth token agent${isDefault ? '' : ` --data-dir ${shellWord(dataDir)}`}`,
    '  there:  berth agent --join TOKEN',
  ];
}
