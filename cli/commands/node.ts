import { type Command, Option } from 'commander';
import type { NodeChange, NodeView } from '../../shared/api/schemas.ts';
import { InputError, messageOf } from '../../shared/util/errors.ts';
import type { Context } from '../context.ts';
import { awaitMove, movedLine, namesIn } from '../deploy/moves.ts';
import { followRollout, printOutcome } from '../deploy/rollout.ts';
import { detachOption, examples, planOption, splitPair, timeoutOption, type WaitFlags } from '../flags.ts';
import { moveLines } from '../output/placement.ts';
import { nodeDetails, nodeLabels, nodeTable } from '../output/views.ts';
import { printPlan } from './service.ts';

/** Parses the arguments of `node label`: `KEY=VALUE` sets a label, and `KEY-` removes one. */
export function readLabelChange(args: string[]): NodeChange {
  const changes = new Map<string, string | null>();
  for (const arg of args) {
    const [key, value] = /^[^=]+-$/.test(arg)
      ? [arg.slice(0, -1), null]
      : splitPair(arg, 'KEY=VALUE to set a label, or KEY- to remove one');
    if (changes.has(key)) throw new InputError(`the label ${key} is given twice`);
    changes.set(key, value);
  }
  return {
    setLabels: Object.fromEntries([...changes].filter((change): change is [string, string] => change[1] !== null)),
    removeLabels: [...changes.keys()].filter((key) => changes.get(key) === null),
  };
}

/** Follows the moves that a drain has begun. Copying takes as long as it takes, so `--timeout` counts from their end. */
async function awaitMovesOff(context: Context, node: string): Promise<void> {
  const failures: string[] = [];
  for (const move of await context.api.call('GET /v1/volume-moves')) {
    if (move.from !== node || move.to === node) continue;
    const subject = namesIn(move);
    context.output.print([`Moving ${subject} to ${move.to}`]);
    await awaitMove(context, move, { subject, done: (last) => [movedLine(last)] }).catch((error: unknown) =>
      failures.push(messageOf(error)),
    );
  }
  if (failures.length > 0)
    throw new Error([...failures, `"berth node activate ${node}" lets its services run there again`].join('; '));
}

export function addNode(program: Command, context: Context): void {
  const { api, output } = context;
  const group = program
    .command('node')
    .description("List, label, drain and remove the cluster's machines")
    .addHelpText('after', examples('berth node ls', 'berth node label n2 disk=ssd', 'berth node drain n2'));

  function onNode(name: string, description: string, ...lines: string[]): Command {
    return group
      .command(name)
      .description(description)
      .argument('<node>', "the node's name")
      .addHelpText('after', examples(...lines));
  }

  function change(name: string, body: NodeChange): Promise<NodeView> {
    return api.call('PATCH /v1/nodes/:name', { params: { name }, body });
  }

  group
    .command('ls')
    .description('List the nodes, with their reserved CPUs and memory')
    .addHelpText('after', examples('berth node ls', 'berth node ls --json'))
    .action(async () => {
      const nodes = await api.call('GET /v1/nodes');
      output.result(nodes, () => nodeTable(nodes));
    });

  onNode('inspect', "Show a node's hardware, labels and attributes", 'berth node inspect n2').action(
    async (name: string) => {
      const node = await api.call('GET /v1/nodes/:name', { params: { name } });
      output.result(node, () => nodeDetails(node));
    },
  );

  onNode('label', "Set or remove a node's labels", 'berth node label n2 disk=ssd rack=a', 'berth node label n2 rack-')
    .argument('<change...>', 'KEY=VALUE sets a label, KEY- removes one')
    .addOption(planOption())
    .action(async (name: string, args: string[], { plan }: { plan?: boolean }) => {
      if (plan) return printPlan(context, { action: 'node', name, ...readLabelChange(args) }, `Labelling ${name}`);
      const node = await change(name, readLabelChange(args));
      output.result(node, () => [nodeLabels(node)]);
    });

  onNode(
    'drain',
    "Move a node's tasks to other nodes, as before maintenance\n\nIt waits until they are running. A service with a standby switches to that, and loses nothing. Other services with data on the node wait for it, unless you add --with-data. The node takes no tasks until `berth node activate`.",
    'berth node drain n2',
    'berth node drain n2 --plan',
    'berth node drain n2 --with-data',
  )
    .addOption(
      new Option('--with-data', "also move the node's volumes and folders, to empty it for good").conflicts('plan'),
    )
    .addOption(planOption())
    .addOption(detachOption())
    .addOption(timeoutOption())
    .action(async (name: string, flags: WaitFlags & { plan?: boolean; withData?: boolean }) => {
      if (flags.plan) {
        const plan = await api.call('GET /v1/nodes/:name/drain-plan', { params: { name } });
        output.warn(plan.warnings);
        return output.result(plan, () => moveLines(plan, `Draining ${name}`, `Nothing would move off ${name}.`));
      }
      const { name: node } = await (flags.withData
        ? api.call('POST /v1/nodes/:name/empty', { params: { name } })
        : change(name, { availability: 'drain' }));
      output.print([`Draining ${node}`]);
      if (!flags.detach) await awaitMovesOff(context, node);
      const rollout = await followRollout(context, `draining ${node}`, [{ node }], flags);
      printOutcome(output, { node, ...rollout }, [
        `Drained ${node}. \`berth node activate ${node}\` puts it back to work.`,
      ]);
    });

  onNode('pause', 'Stop placing new tasks on a node; its current tasks stay', 'berth node pause n2').action(
    async (name: string) => {
      const node = await change(name, { availability: 'pause' });
      output.result(node, () => [`${node.name} is paused: it keeps its tasks and takes no new ones.`]);
    },
  );

  onNode('activate', 'Let a drained or paused node take tasks again', 'berth node activate n2').action(
    async (name: string) => {
      const node = await change(name, { availability: 'active' });
      output.result(node, () => [`${node.name} is active.`]);
    },
  );

  onNode('rm', 'Remove a node from the cluster', 'berth node rm n2', 'berth node rm n2 --force')
    .option('--force', 'remove the node even if it is connected and still has tasks')
    .action(async (name: string, { force }: { force?: boolean }) => {
      const node = await api.call('DELETE /v1/nodes/:name', { params: { name }, query: { force } });
      output.result(node, () => [`Removed ${node.name}.`]);
    });
}
