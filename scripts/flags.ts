import { InputError, messageOf } from '../shared/util/errors.ts';
import { main } from './process.ts';

/** A flag's value. It may have a fraction only if `least` has one. */
export function numberOf(flag: string, text: string, least: number, most: number): number {
  const isWhole = Number.isInteger(least);
  const number = (isWhole ? /^\d+$/ : /^\d+(\.\d+)?$/).test(text) ? Number(text) : Number.NaN;
  if (number >= least && number <= most) return number;
  throw new InputError(`--${flag} takes a ${isWhole ? 'whole ' : ''}number from ${least} to ${most}, not "${text}"`);
}

/** A list with commas, in the order of `all`. Left out, it is all of them. */
export function someOf<Name extends string>(flag: string, text: string | undefined, all: readonly Name[]): Name[] {
  const given: readonly string[] = text?.split(',') ?? all;
  const unknown = given.find((name) => !all.includes(name as Name));
  if (unknown !== undefined) throw new InputError(`--${flag} takes some of ${all.join(', ')}, not "${unknown}"`);
  return all.filter((name) => given.includes(name));
}

/** As `main`, for a script with flags. `read` gets the folder that the user ran npm in, and a mistake in them ends it with 2. */
export function mainWith<Settings>(
  usage: string,
  read: (args: string[], cwd: string) => Settings,
  body: (settings: Settings) => Promise<number>,
): Promise<void> {
  return main(async () => {
    const args = process.argv.slice(2);
    if (args.includes('--help') || args.includes('-h')) {
      console.log(usage);
      return 0;
    }
    let settings: Settings;
    try {
      settings = read(args, process.env.INIT_CWD ?? process.cwd());
    } catch (error) {
      console.error(`error: ${messageOf(error)}\n${usage}`);
      return 2;
    }
    return body(settings);
  });
}
