import { setMaxListeners } from 'node:events';
import {
  CHECK_HOST,
  Diagnosis,
  type Finding,
  MAX_PROBED_PEERS,
  PROBE_PATHS,
  PROBE_TASKS,
  READ_CLOCK,
} from '../../../shared/protocol/doctor.ts';
import { isAtLeast } from '../../../shared/protocol/gates.ts';
import { messageOf } from '../../../shared/util/errors.ts';
import { formatDuration } from '../../../shared/util/quantity.ts';
import { planOf, tunnelMtu } from '../../core/network/addresses.ts';
import { whyNotJoined } from '../../core/network/membership.ts';
import {
  canBeProbed,
  type ProbeTasks,
  probeTasksOf,
  type TaskProbe,
  taskProbesFrom,
} from '../../core/network/task-probes.ts';
import type { Subnet } from '../../core/state/network.ts';
import type { Node, Task } from '../../core/state/records.ts';
import type { State } from '../../core/state/state.ts';
import { byName } from '../../core/views/slots.ts';
import { callNode } from '../../dispatcher/call-node.ts';
import type { Api, ApiParts } from '../context.ts';

const TIMEOUT_MS = 40_000;
const NODES_AT_ONCE = 64;
const MAX_CLOCK_OFFSET_MS = 2000;
const MAX_NAMED_PATHS = 5;

interface Patient {
  node: Node;
  isConnected: boolean;
  subnet: Subnet | undefined;
  whyNotJoined: string | undefined;
}

interface Ward {
  patients: Patient[];
  /** Those that are connected and on the cluster network. */
  members: Patient[];
  tasks: ProbeTasks;
  port: number;
  mtu: number;
}

function wardOf(state: State): Ward {
  const patients = [...state.nodes.values()].sort(byName).map((node) => ({
    node,
    isConnected: node.status === 'ready' && state.presenceOf(node.id) !== 'silent',
    subnet: state.network.subnets.get(node.id),
    whyNotJoined: whyNotJoined(state, node),
  }));
  const members = patients.filter((patient) => patient.isConnected && patient.subnet && !patient.whyNotJoined);
  return { patients, members, tasks: probeTasksOf(state), port: planOf(state).port, mtu: tunnelMtu(state) };
}

async function clockFinding(parts: ApiParts, node: Node, signal: AbortSignal): Promise<Finding> {
  const askedAtMs = parts.clock.nowMs();
  const theirsMs = await callNode(parts, node, { call: READ_CLOCK, params: null, signal });
  const [behindMs, aheadMs] = [askedAtMs - theirsMs, theirsMs - parts.clock.nowMs()];
  const offsetMs = Math.max(behindMs, aheadMs);
  if (offsetMs <= MAX_CLOCK_OFFSET_MS) return { name: 'clock offset' };
  return {
    name: 'clock offset',
    problem: `its clock is ${formatDuration(Math.round(offsetMs / 1000) * 1000)} ${aheadMs > 0 ? 'ahead of' : 'behind'} the manager's`,
    remedy: 'run chrony or systemd-timesyncd on both; logs of several nodes are merged by their clocks',
  };
}

/** Those that got no answer, between tasks that ran throughout. */
async function failedProbes(
  parts: ApiParts,
  node: Node,
  probes: TaskProbe[],
  signal: AbortSignal,
): Promise<TaskProbe[] | undefined> {
  const groups = [...new Set(probes.map(({ from }) => from))].map((sender) =>
    probes.filter(({ from }) => from === sender),
  );
  const params = groups.map((group) => ({
    containerId: group[0]?.from?.status.containerId,
    addresses: group.map(({ to }) => to.grants.address),
  }));
  const answers = await callNode(parts, node, { call: PROBE_TASKS, params, signal });
  if (answers.every((each) => each === null)) return undefined;
  const failed = groups.flatMap((group, at) => group.filter((_probe, index) => answers[at]?.[index] === false));
  if (failed.length === 0) return [];
  return parts.loop.submit(({ state }) => {
    const hasRun = (before: Task): boolean => {
      const now = state.tasks.get(before.id);
      return canBeProbed(now) && now.upAtMs === before.upAtMs;
    };
    return failed.filter(({ from, to }) => hasRun(to) && (!from || hasRun(from)));
  });
}

/** A node's firewall sees what is forwarded to a task apart from what is sent to the node, so either can fail alone. */
async function taskFindings(
  parts: ApiParts,
  ward: Ward,
  node: Node,
  peers: Node[],
  signal: AbortSignal,
): Promise<Finding[]> {
  const probes = taskProbesFrom(
    ward.tasks,
    node.id,
    peers.map(({ id }) => id),
  );
  if (probes.length === 0 || !isAtLeast(node.agentVersion, PROBE_TASKS.since)) return [];
  const failed = await failedProbes(parts, node, probes, signal);
  if (!failed) return [];
  const name = 'task paths';
  if (failed.length === 0) return [{ name }];
  const nameOf = (nodeId: string): string | undefined => [node, ...peers].find(({ id }) => id === nodeId)?.name;
  const paths = failed
    .slice(0, MAX_NAMED_PATHS)
    .map(
      ({ from, to }) =>
        `${from?.spec.service ?? 'the node'} gets no answer from ${to.spec.service} on ${nameOf(to.nodeId)}`,
    );
  const more = failed.length > paths.length ? `, and the same on ${failed.length - paths.length} more` : '';
  const remedy = `a firewall at one end drops what is forwarded to or from berth0. Upgrade an agent there that is older than ${PROBE_TASKS.since}; otherwise look for the drop with "iptables-save" and "nft list ruleset"`;
  return [{ name, problem: `${paths.join('; ')}${more}`, remedy }];
}

async function pathFindings(parts: ApiParts, ward: Ward, patient: Patient, signal: AbortSignal): Promise<Finding[]> {
  const { members, port, mtu } = ward;
  const at = members.indexOf(patient);
  const peers = [...members.slice(at + 1), ...members.slice(0, at)].slice(0, MAX_PROBED_PEERS);
  if (at < 0) return [];
  if (peers.length === 0) return taskFindings(parts, ward, patient.node, [], signal);
  const cidrOf = ({ subnet }: Patient): string => subnet?.cidr ?? '';
  const params = { subnet: cidrOf(patient), peers: peers.map(cidrOf), mtu };
  const passing = await callNode(parts, patient.node, { call: PROBE_PATHS, params, signal });
  const those = (verdict: string): string =>
    peers
      .flatMap(({ node, subnet }, index) => (passing[index] === verdict ? `${node.name} (${subnet?.address})` : []))
      .join(', ');
  const failures = [
    {
      problem: those('none') && `no packet gets through the tunnel to ${those('none')} and back`,
      remedy: `open ${port}/udp between ${patient.subnet?.address} and there, both ways; if an address is the wrong one, start that agent with --advertise`,
    },
    {
      problem:
        those('small') &&
        `packets of ${mtu} bytes don't get through the tunnel to ${those('small')}, though small ones do`,
      remedy:
        'something on the way has a smaller MTU than the nodes; raise it, or lower that of their interfaces to match',
    },
  ].flatMap((failure) => (failure.problem ? { name: 'paths', ...failure } : []));
  const reached = peers.filter((_peer, index) => passing[index] !== 'none').map(({ node }) => node);
  return [
    ...(failures.length > 0 ? failures : [{ name: 'paths' }]),
    ...(await taskFindings(parts, ward, patient.node, reached, signal)),
  ];
}

function membershipFinding({ node, whyNotJoined }: Patient, own: Finding[]): Finding[] {
  const name = 'cluster network';
  const { error } = node.fingerprint.clusterNetwork ?? {};
  if (own.some(({ problem }) => problem && whyNotJoined?.includes(problem))) return [];
  if (whyNotJoined) return [{ name, problem: `it has not joined: ${whyNotJoined}` }];
  return [
    error ? { name, problem: `a change could not be applied: ${error}`, remedy: "see its agent's log" } : { name },
  ];
}

async function examine(parts: ApiParts, ward: Ward, patient: Patient, signal: AbortSignal): Promise<Finding[]> {
  const { node } = patient;
  const name = 'agent';
  if (!patient.isConnected)
    return [
      { name, problem: 'it is not connected', remedy: `start it, and see that it can reach ${parts.managers[0]}` },
    ];
  if (!isAtLeast(node.agentVersion, CHECK_HOST.since))
    return [
      {
        name,
        problem: `it is ${node.agentVersion}, too old for the cluster network or these checks`,
        remedy: 'upgrade it',
      },
    ];
  try {
    const clock = await clockFinding(parts, node, signal);
    const [own, paths] = await Promise.all([
      callNode(parts, node, { call: CHECK_HOST, params: null, signal }),
      pathFindings(parts, ward, patient, signal),
    ]);
    return [{ name }, ...own, clock, ...membershipFinding(patient, own), ...paths];
  } catch (error) {
    return [{ name, problem: messageOf(error), remedy: "see its agent's log" }];
  }
}

export function doctorRoutes(api: Api, parts: ApiParts): void {
  api.post(
    '/v1/doctor',
    { schema: { summary: 'Check every node, and the paths between them', response: { 200: Diagnosis } } },
    async (): Promise<Diagnosis> => {
      // As a command, so that a manager that has lost its store says that, and doesn't blame the agents that it let go.
      const ward = await parts.loop.submit(({ state }) => wardOf(state));
      const signal = AbortSignal.timeout(TIMEOUT_MS);
      setMaxListeners(0, signal);
      const found = new Map<Patient, Finding[]>();
      const queue = ward.patients.values();
      const work = async (): Promise<void> => {
        for (const patient of queue)
          if (!signal.aborted) found.set(patient, await examine(parts, ward, patient, signal));
      };
      await Promise.all(Array.from({ length: NODES_AT_ONCE }, work));
      const isSampled = ward.members.length > MAX_PROBED_PEERS + 1;
      const unasked = ward.patients.length - found.size;
      return {
        findings: ward.patients.flatMap((patient) =>
          (found.get(patient) ?? []).map((finding) => ({ node: patient.node.name, ...finding })),
        ),
        warnings: [
          ...(isSampled ? [`each node tried the paths to ${MAX_PROBED_PEERS} others only`] : []),
          ...(unasked > 0 ? [`time ran out before ${unasked} of the nodes were checked`] : []),
        ],
      };
    },
  );
}
