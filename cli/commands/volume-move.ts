// `berth volume move`: starts a move on the manager and reports its progress.
import type { Command } from 'commander';
import type { MoveView } from '../../shared/api/volumes.ts';
import { shortVolumeName } from '../../shared/model/storage.ts';
import { InputError } from '../../shared/util/errors.ts';
import type { Context } from '../context.ts';
import { type ForceFlag, forceOption, withConfirmation } from '../deploy/confirm.ts';
import { followMove, movedLine, namesIn } from '../deploy/moves.ts';
import { detachOption, durationMs, examples, nonEmpty } from '../flags.ts';
import { whileAsking } from '../output/interrupt.ts';

interface Flags extends ForceFlag {
  from?: string;
  useOriginal?: boolean;
  cancel?: boolean;
  detach?: boolean;
  timeout?: number;
}

function wentBackLine(move: MoveView): string {
  return `Went back to the ${move.volumes.length > 1 ? 'originals' : 'original'} of ${namesIn(move)} on ${move.to}.`;
}

async function move(context: Context, name: string, to: string, flags: Flags): Promise<void> {
  const { api, output } = context;
  const begun = await withConfirmation(context, flags, (force) =>
    whileAsking(context, 'move', () =>
      api.call('POST /v1/volumes/:name/move', {
        params: { name },
        query: { force },
        body: { to, from: flags.from, useOriginal: flags.useOriginal },
      }),
    ),
  );
  const others = begun.volumes.map(shortVolumeName).filter((volume) => volume !== shortVolumeName(name));
  output.warn(begun.warnings);
  output.print([
    flags.useOriginal
      ? `Going back to the original of ${name} on ${begun.to}`
      : `Moving ${name} from ${begun.from} to ${begun.to}`,
    ...(others.length > 0 ? [`Moving ${others.join(', ')} with it, which its users need too`] : []),
  ]);
  if (flags.detach) return output.result(begun, () => []);
  await followMove(context, begun, {
    subject: name,
    done: (last) => [flags.useOriginal ? wentBackLine(last) : movedLine(last)],
    timeout: flags.timeout,
  });
}

export function addVolumeMove(group: Command, context: Context): void {
  group
    .command('move')
    .description(
      'Move a volume or folder, and its services, to another node\n\nThe data is copied and verified while its services run. They are stopped for a last pass, and start on the new node. The original is kept until you remove it.',
    )
    .argument('<volume|path>', "the volume's name, or the folder's path on its node")
    .argument('[node]', 'the node to move it to')
    .option('--from <node>', 'the node to move it from, if several have a volume of that name', nonEmpty)
    .option(
      '--use-original',
      'copy nothing: return to the original that an earlier move left on that node, without later writes',
    )
    .addOption(forceOption())
    .option('--cancel', 'cancel a move in progress; its services start again where they were')
    .addOption(detachOption())
    .option(
      '--timeout <duration>',
      'how long to wait; the move continues afterwards (default: until it ends)',
      durationMs,
    )
    .addHelpText(
      'after',
      examples(
        'berth volume move demo_data n2',
        'berth volume move /srv/db n2',
        'berth volume move demo_data --cancel',
      ),
    )
    .action(async (typed: string, to: string | undefined, flags: Flags) => {
      const name = typed.replace(/(?<=.)\/+$/, '');
      if (flags.cancel) {
        const undone = await context.api.call('DELETE /v1/volumes/:name/move', { params: { name } });
        return context.output.result(undone, () => [`Cancelled. ${name} stays on ${undone.from}.`]);
      }
      if (to === undefined) throw new InputError(`name the node to move ${name} to: berth volume move ${name} NODE`);
      return move(context, name, to, flags);
    });
}
