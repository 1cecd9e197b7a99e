// Asking the user to confirm a change that puts data at risk.
import { Option } from 'commander';
import { InputError, Unconfirmed } from '../../shared/util/errors.ts';
import type { Session } from '../context.ts';

export interface ForceFlag {
  force?: boolean;
}

export function forceOption(): Option {
  return new Option('--force', "don't ask for confirmation, even if data is at risk");
}

/** Lists the risks and asks on the terminal. Throws InputError unless the answer is yes or `force` is set. */
export async function confirmRisk({ output }: Pick<Session, 'output'>, risks: string[], force = false): Promise<void> {
  if (risks.length === 0) return;
  if (force) return output.warn(risks);
  if (!process.stdin.isTTY) throw new Unconfirmed(risks);
  const { createInterface } = await import('node:readline');
  output.printStderr(['This puts data at risk:', ...risks.map((risk) => `  - ${risk}`)].join('\n'));
  output.stderr.write('Type "yes" to go on: ');
  for await (const line of createInterface({ input: process.stdin })) {
    if (!/^y(es)?$/i.test(line.trim())) break;
    for (const risk of risks) output.warned.add(risk);
    return;
  }
  throw new InputError('nothing was changed');
}

/** Sends a change that the manager may refuse as a risk to data, and sends it again if the user then confirms. */
export async function withConfirmation<Answer>(
  session: Session,
  { force }: ForceFlag,
  send: (force: boolean | undefined) => Promise<Answer>,
): Promise<Answer> {
  try {
    return await send(force);
  } catch (error) {
    if (!(error instanceof Unconfirmed)) throw error;
    await confirmRisk(session, error.risks);
    return send(true);
  }
}
