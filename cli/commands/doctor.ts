// The commands that examine machines: `doctor` and `fingerprint`.
import type { Command } from 'commander';
import type { Diagnosis } from '../../shared/protocol/doctor.ts';
import { messageOf, Refusal } from '../../shared/util/errors.ts';
import { plural } from '../../shared/util/quantity.ts';
import type { Context } from '../context.ts';
import { type HostFlags, hostOptions, withVariable } from '../daemon/flags.ts';
import { examples } from '../flags.ts';
import { nodeFacts } from '../output/node-facts.ts';

/** These checks are named after the fault that they look for, so their names would mislead in the list of passes. */
const PASSED_LABELS = new Map([
  ['desktop', 'not Docker Desktop'],
  ['rootless', 'not rootless'],
]);

function linesOf({ findings }: Diagnosis): string[] {
  const byNode = new Map<string | null, Diagnosis['findings']>();
  for (const finding of findings) if (!byNode.get(finding.node)?.push(finding)) byNode.set(finding.node, [finding]);
  const lines = [...byNode].flatMap(([node, own]) => {
    const well = own.flatMap(({ name, problem }) => (problem ? [] : (PASSED_LABELS.get(name) ?? name)));
    return [
      `${node ?? 'this machine'}:`,
      ...(well.length > 0 ? [`  ok       ${well.join(', ')}`] : []),
      ...own.flatMap(({ name, problem, remedy }) =>
        problem ? [`  PROBLEM  ${name}: ${problem}`, ...(remedy ? [`           to fix it: ${remedy}`] : [])] : [],
      ),
    ];
  });
  const count = findings.filter(({ problem }) => problem).length;
  return [...lines, count === 0 ? 'No problem was found.' : `Found ${plural(count, 'problem')}.`];
}

async function checkThisMachine({ dataDir }: Context): Promise<Diagnosis['findings']> {
  const { examineThisHost } = await import('../../agent/index.ts');
  const { savedManagerFindings } = await import('../doctor/saved-managers.ts');
  const { agentConfigFindings } = await import('../doctor/agent-config.ts');
  const findings = await Promise.all([
    examineThisHost(dataDir),
    agentConfigFindings(dataDir),
    savedManagerFindings(dataDir),
  ]);
  return findings.flat().map((finding) => ({ node: null, ...finding }));
}

/** Agents check their hosts' firewalls, so that of a manager with no agent beside it has to be checked from here. */
async function checkLoneManager({ dataDir }: Context): Promise<Diagnosis['findings']> {
  const { examineManagerFirewall, hasJoined } = await import('../../agent/index.ts');
  if (await hasJoined(dataDir).catch(() => false)) return [];
  return (await examineManagerFirewall(dataDir)).map((finding) => ({ node: null, ...finding }));
}

/**
 * Checks the cluster's nodes if there is a cluster, and otherwise this machine. With a cluster, this machine may be a
 * laptop that isn't a node, and its own faults don't matter.
 */
async function diagnose(context: Context, isLocal: boolean): Promise<Diagnosis> {
  const { api } = context;
  const source = isLocal ? undefined : await context.source();
  const hasCluster = source && (source.origin !== 'local' || (await source.find().catch(() => undefined)));
  if (!hasCluster) {
    const warnings = isLocal
      ? []
      : ["only this machine was checked: there is no manager's token here, no login, and BERTH_TOKEN is not set"];
    return { findings: await checkThisMachine(context), warnings };
  }
  try {
    const diagnosis = await api.call('POST /v1/doctor');
    if (diagnosis.findings.every(({ node }) => node === null)) {
      const findings = [...diagnosis.findings, ...(await checkThisMachine(context))];
      return { findings, warnings: ['only this machine was checked: no node has joined'] };
    }
    const own = source.origin === 'local' ? await checkLoneManager(context) : [];
    return { ...diagnosis, findings: [...own, ...diagnosis.findings] };
  } catch (error) {
    if (error instanceof Refusal && error.code === 'unavailable')
      return { findings: [{ node: null, name: 'manager', problem: error.message }], warnings: [] };
    const remedy = 'start the manager, see that its port is open to this machine, and use an admin token';
    const manager = { node: null, name: 'manager', problem: messageOf(error), remedy };
    return { findings: [...(await checkThisMachine(context)), manager], warnings: [] };
  }
}

export function addDoctor(program: Command, context: Context): void {
  program
    .command('doctor')
    .description(
      'Check the nodes and the network between them for problems\n\nWith no cluster, it checks whether this machine could be a node.',
    )
    .option('--local', 'check this machine only')
    .addHelpText('after', examples('berth doctor', 'sudo berth doctor --local'))
    .action(async ({ local = false }: { local?: boolean }) => {
      const diagnosis = await diagnose(context, local);
      context.output.warn(diagnosis.warnings);
      context.output.result(diagnosis, () => linesOf(diagnosis));
      if (diagnosis.findings.some(({ problem }) => problem)) context.exitCode = 1;
    });
}

export function addFingerprint(program: Command, { output }: Context): void {
  const command = program
    .command('fingerprint')
    .description("Show this machine's hardware as an agent would report it\n\nThis needs no cluster.")
    .addHelpText('after', examples('berth fingerprint', 'berth fingerprint --config agent.yaml --json'))
    .action(async (flags: HostFlags) => {
      const { surveyHost } = await import('../../agent/index.ts');
      const node = await surveyHost(flags, (message) => output.warn([message]));
      output.result(node, () => nodeFacts(node));
    });
  for (const option of hostOptions()) command.addOption(withVariable(option));
}
