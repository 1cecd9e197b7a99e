import { beforeEach, expect, test } from 'vitest';
import { withCommandSeparator } from '../../cli/commands/exec.ts';
import { splitLine } from '../../cli/completion/position.ts';
import { Context } from '../../cli/context.ts';
import { summaryOf } from '../../cli/flags.ts';
import { buildProgram } from '../../cli/program.ts';
import { berth, captured, isolate } from './support.ts';

beforeEach(() => void isolate());

const newProgram = () => buildProgram(new Context(captured().output));
const treeOf = (command) => [command, ...command.commands.flatMap(treeOf)];
const pathOf = (command) => (command.parent ? [...pathOf(command.parent), command.name()] : []);

/** The arguments of each `berth` in a line of shell. */
function callsIn(example) {
  const calls = [...example.matchAll(/(?:^|[\s(])berth (.*?)(?= [|<>#&]|\)|$)/g)];
  return calls.map(([, args]) => splitLine(args.trim()));
}

/** The command that the arguments lead to, having passed every check of commander's. Nothing is run. */
async function commandOf(args) {
  const program = await newProgram();
  const reached = [];
  for (const command of treeOf(program).slice(1)) command.action(() => void reached.push(...pathOf(command)));
  await program.parseAsync(withCommandSeparator(args), { from: 'user' });
  return reached;
}

const PATHS = treeOf(await newProgram()).map((command) => [pathOf(command).join(' ')]);

test.each(PATHS)('berth %s --help has examples of that command, and each parses', async (name) => {
  const path = name.split(' ').filter(Boolean);
  const { code, stdout } = await berth(...path, '--help');
  expect(stdout).not.toContain('display help for command');
  const calls = (stdout.split('\nExamples:\n')[1] ?? '').split('\n').flatMap(callsIn);
  const reached = [];
  for (const args of calls.filter((each) => !each.includes('--help')))
    reached.push((await commandOf(args)).slice(0, path.length));
  expect([code, reached]).toEqual([0, expect.arrayContaining([path])]);
});

test('every command has a one-line purpose that fits a narrow terminal', async () => {
  for (const command of treeOf(await newProgram()).slice(1)) expect(summaryOf(command)).toMatch(/^[A-Z].{10,64}$/);
});

test('an example with a flag that its command lacks would be found', async () => {
  await expect(commandOf(callsIn('echo x | berth ls --all > out')[0])).rejects.toThrow("unknown option '--all'");
});

test('help lists every command and suggests among all, though a command line loads one', async () => {
  for (const args of [['--help'], ['--help', 'ls'], ['help']])
    expect((await berth(...args)).stdout).toMatch(
      /\nDeploy and change stacks:\n {2}deploy .*\n {2}up .*\n {2}completion /s,
    );
  expect((await berth('help', 'ls')).stdout).toContain('Usage: berth ls');
  expect((await berth('constructor')).stderr).toContain("unknown command 'constructor'");
});
