import { expect, test } from 'vitest';
import { withCommandSeparator } from '../../../cli/commands/exec.ts';

test.each([
  ['exec web ls --json -t', 'exec web -- ls --json -t'],
  ['--data-dir exec exec -itu root web sh -V', '--data-dir exec exec -itu root web -- sh -V'],
  ['exec web --slot 2 -e A=b -w/tmp --user=x env -i', 'exec web --slot 2 -e A=b -w/tmp --user=x -- env -i'],
  ['exec web git log -- file', 'exec web -- git log -- file'],
  ['exec web -- ls -l', 'exec web -- ls -l'],
  ['exec -Tu root --index 2 web ls --no-TTY', 'exec -Tu root --index 2 web -- ls --no-TTY'],
  ['exec --no-TTY --interactive=false web ls', 'exec --no-tty --no-interactive web -- ls'],
  ['scale exec=1 a=2 --json', 'scale exec=1 a=2 --json'],
])('"%s" is read as "%s"', (typed, read) => {
  expect(withCommandSeparator(typed.split(' ')).join(' ')).toBe(read);
});
