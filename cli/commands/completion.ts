import { Argument, type Command, Option } from 'commander';
import { InputError } from '../../shared/util/errors.ts';
import { SHELLS, type Shell } from '../completion/scripts.ts';
import { suggest } from '../completion/suggest.ts';
import type { Context } from '../context.ts';
import { examples } from '../flags.ts';

export function addCompletion(program: Command, { output }: Context): void {
  program
    .command('completion')
    .description('Print a tab-completion script for bash, zsh or fish')
    .addArgument(new Argument('<shell>', 'the shell to print the script for').choices(Object.keys(SHELLS)))
    .addOption(new Option('--answer', 'what the script runs at each Tab').hideHelp())
    .addHelpText(
      'after',
      examples(
        'berth completion bash > ~/.local/share/bash-completion/completions/berth',
        'source <(berth completion zsh)',
        'berth completion fish > ~/.config/fish/completions/berth.fish',
      ),
    )
    .action(async (name: keyof typeof SHELLS, { answer }: { answer?: boolean }) => {
      const shell: Shell = SHELLS[name];
      if (output.json) throw new InputError('completion prints a script, so it has no --json');
      if (!answer) return output.writeRaw(shell.script);
      const { typed, found } = await suggest(program, process.env.BERTH_COMPLETE_LINE ?? '');
      output.print(found === 'files' ? [found] : ['words', ...found.map((each) => shell.lineOf(each, typed))]);
    });
}
