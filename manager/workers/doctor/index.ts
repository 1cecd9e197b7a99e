// `berth doctor`: has every node check its own host, its clock, and its paths to the other nodes.

import { setMaxListeners } from 'node:events';
import type { FloatingAddressView } from '../../../shared/model/network.ts';
import {
  CHECK_HOST,
  CHECK_NETWORK,
  type Diagnosis,
  type Finding,
  MAX_PROBED_PEERS,
  PROBE_PATHS,
  PROBE_TASKS,
  READ_CLOCK,
} from '../../../shared/protocol/doctor.ts';
import { isAtLeast } from '../../../shared/protocol/gates.ts';
import { messageOf } from '../../../shared/util/errors.ts';
import { formatDuration } from '../../../shared/util/quantity.ts';
import { byName, someNames } from '../../../shared/util/text.ts';
import { planOf, tunnelMtu } from '../../core/network/addresses.ts';
import { floatingAddressViews } from '../../core/network/floating.ts';
import { networkViewOf } from '../../core/network/links.ts';
import { encryptionObstacleOf, whyNotJoined } from '../../core/network/membership.ts';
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
import { AFTER_STOPPED_UPGRADE } from '../../core/views/upgrade.ts';
import { callNode } from '../../dispatcher/call-node.ts';
import type { WorkerContext } from '../run.ts';
import { type Advertised, checkAddress } from './address.ts';
import { copyFinding, needForCopies, resticFinding } from './copies.ts';

const TIMEOUT_MS = 40_000;
const NODES_AT_ONCE = 64;
const MAX_CLOCK_OFFSET_MS = 2000;
const MAX_NAMED_PATHS = 5;

type Parts = Pick<WorkerContext, 'loop' | 'dispatcher' | 'clock'> & {
  advertised: Advertised;
  examineStore(): Promise<Finding[]>;
};

/** A node, as it was when the checks began. */
interface CheckedNode {
  node: Node;
  isConnected: boolean;
  subnet: Subnet | undefined;
  whyNotJoined: string | undefined;
  /** Undefined if the cluster has encryption off. */
  plainPeers: string[] | undefined;
  needForCopies: string | undefined;
}

/** The cluster, as it was when the checks began. */
interface Snapshot {
  nodes: CheckedNode[];
  /** The nodes that are connected and on the cluster network. */
  members: CheckedNode[];
  tasks: ProbeTasks;
  floating: FloatingAddressView[];
  port: number;
  mtu: number;
  needsRestic: boolean;
  upgradeFailure: string | undefined;
}

function snapshotOf(state: State): Snapshot {
  const nodes = [...state.nodes.values()].sort(byName).map((node) => ({
    node,
    isConnected: node.status === 'ready' && state.presenceOf(node.id) !== 'silent',
    subnet: state.network.subnets.get(node.id),
    whyNotJoined: whyNotJoined(state, node),
    plainPeers: planOf(state).encryption === 'off' ? undefined : networkViewOf(state, node).plainPeers,
    needForCopies: needForCopies(state, node),
  }));
  const members = nodes.filter((checked) => checked.isConnected && checked.subnet && !checked.whyNotJoined);
  return {
    nodes,
    members,
    tasks: probeTasksOf(state),
    floating: floatingAddressViews(state),
    port: planOf(state).port,
    mtu: tunnelMtu(state),
    needsRestic: state.snapshots.settings !== undefined,
    upgradeFailure: state.cluster.upgrade?.failure,
  };
}

async function clockFinding(parts: Parts, node: Node, signal: AbortSignal): Promise<Finding> {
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

/** The probes that got no answer, between tasks that ran throughout. Undefined if the node could send none. */
async function failedProbes(
  parts: Parts,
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

/**
 * A firewall treats packets that are forwarded to a task apart from those sent to the node, so tasks are probed too.
 */
async function taskFindings(
  parts: Parts,
  snapshot: Snapshot,
  node: Node,
  peers: Node[],
  signal: AbortSignal,
): Promise<Finding[]> {
  const probes = taskProbesFrom(
    snapshot.tasks,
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

function encryptionFindings({ node, plainPeers }: CheckedNode): Finding[] {
  const name = 'encryption';
  if (!plainPeers?.length) return plainPeers ? [{ name }] : [];
  const remedy =
    encryptionObstacleOf(node) ?? 'a link is encrypted once both its nodes can encrypt and reach each other';
  return [{ name, problem: `its traffic to ${someNames(plainPeers)} is not encrypted`, remedy }];
}

/** What the manager knows to be wrong with the floating addresses that this node holds, or can't. */
function floatingFindings({ floating }: Snapshot, node: Node): Finding[] {
  return (node.fingerprint.clusterNetwork?.floating ?? []).flatMap(({ address, isHeld, error }) => {
    const view = floating.find((each) => each.address === address);
    const problem = error ?? (isHeld && view && view.nodes.length > 1 && view.problem);
    return problem ? [{ name: `floating address ${address}`, problem }] : [];
  });
}

/** Tests what the tunnel carries. `peers` are the nodes that the tunnel itself is known to reach. */
async function partFindings(
  parts: Parts,
  snapshot: Snapshot,
  checked: CheckedNode,
  peers: Node[],
  signal: AbortSignal,
): Promise<Finding[]> {
  const { node } = checked;
  const paths = await taskFindings(parts, snapshot, node, peers, signal);
  const floating = floatingFindings(snapshot, node);
  const known = [...paths, ...encryptionFindings(checked), ...floating];
  if (!isAtLeast(node.agentVersion, CHECK_NETWORK.since)) return known;
  // A task that can't be reached at all says nothing about the way back.
  const able = paths.some(({ problem }) => problem)
    ? []
    : peers.filter(({ agentVersion }) => isAtLeast(agentVersion, CHECK_NETWORK.since));
  const targets = able.flatMap((peer) => {
    const [[task] = []] = snapshot.tasks.get(peer.id)?.values() ?? [];
    return task ? [{ peer, address: task.grants.address }] : [];
  });
  const params = targets.map(({ address }) => address);
  const { findings, returns } = await callNode(parts, node, { call: CHECK_NETWORK, params, signal });
  const lost = targets.flatMap(({ peer }, index) => (returns[index] === false ? [peer.name] : []));
  const failure = lost.length > 0 && {
    problem: `tasks on ${someNames(lost)} can't answer an outside client through this node`,
    remedy:
      'look there for a routing rule ("ip rule") ahead of Berth\'s, as a VPN adds, or for a firewall that changes packet marks',
  };
  return [
    ...known,
    ...findings.filter(({ name }) => !floating.some((each) => each.name === name)),
    ...(targets.length > 0 ? [{ name: 'client addresses', ...failure }] : []),
  ];
}

/** Probes the tunnel to the other members, with small packets and with full-sized ones. */
async function pathFindings(
  parts: Parts,
  snapshot: Snapshot,
  checked: CheckedNode,
  signal: AbortSignal,
): Promise<Finding[]> {
  const { members, port, mtu } = snapshot;
  const at = members.indexOf(checked);
  const peers = [...members.slice(at + 1), ...members.slice(0, at)].slice(0, MAX_PROBED_PEERS);
  if (at < 0) return [];
  if (peers.length === 0) return partFindings(parts, snapshot, checked, [], signal);
  const cidrOf = ({ subnet }: CheckedNode): string => subnet?.cidr ?? '';
  const params = { subnet: cidrOf(checked), peers: peers.map(cidrOf), mtu };
  const passing = await callNode(parts, checked.node, { call: PROBE_PATHS, params, signal });
  const peersWith = (verdict: string): string =>
    peers
      .flatMap(({ node, subnet }, index) => (passing[index] === verdict ? `${node.name} (${subnet?.address})` : []))
      .join(', ');
  const failures = [
    {
      problem: peersWith('none') && `no packet gets through the tunnel to ${peersWith('none')} and back`,
      remedy: `open ${port}/udp between ${checked.subnet?.address} and there, both ways; if an address is the wrong one, start that agent with --advertise`,
    },
    {
      problem:
        peersWith('small') &&
        `packets of ${mtu} bytes don't get through the tunnel to ${peersWith('small')}, though small ones do`,
      remedy:
        'something on the way has a smaller MTU than the nodes; raise it, or lower that of their interfaces to match',
    },
  ].flatMap((failure) => (failure.problem ? { name: 'paths', ...failure } : []));
  const reached = peers.filter((_peer, index) => passing[index] !== 'none').map(({ node }) => node);
  return [
    ...(failures.length > 0 ? failures : [{ name: 'paths' }]),
    ...(await partFindings(parts, snapshot, checked, reached, signal)),
  ];
}

function membershipFinding({ node, whyNotJoined }: CheckedNode, own: Finding[]): Finding[] {
  const name = 'cluster network';
  const { error } = node.fingerprint.clusterNetwork ?? {};
  if (own.some(({ problem }) => problem && whyNotJoined?.includes(problem))) return [];
  if (whyNotJoined) return [{ name, problem: `it has not joined: ${whyNotJoined}` }];
  return [
    error ? { name, problem: `a change could not be applied: ${error}`, remedy: "see its agent's log" } : { name },
  ];
}

async function checkNode(
  parts: Parts,
  snapshot: Snapshot,
  checked: CheckedNode,
  signal: AbortSignal,
  reconnectRemedy: string,
): Promise<Finding[]> {
  const { node } = checked;
  const name = 'agent';
  if (!checked.isConnected) return [{ name, problem: 'it is not connected', remedy: reconnectRemedy }];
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
      pathFindings(parts, snapshot, checked, signal),
    ]);
    const copies = checked.needForCopies ? [await copyFinding(parts, node, checked.needForCopies, signal)] : [];
    return [{ name }, ...own, clock, ...copies, ...membershipFinding(checked, own), ...paths];
  } catch (error) {
    return [{ name, problem: messageOf(error), remedy: "see its agent's log" }];
  }
}

export async function diagnose(parts: Parts): Promise<Diagnosis> {
  // A command, not a read: a manager that has lost its store then says so, and doesn't blame the agents it dropped.
  const snapshot = await parts.loop.submit(({ state }) => snapshotOf(state));
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  const address = await checkAddress(parts.advertised, snapshot.nodes);
  const managersNode = address.findings[0]?.node ?? null;
  const restic = snapshot.needsRestic ? [{ node: managersNode, ...(await resticFinding(signal)) }] : [];
  const store = (await parts.examineStore()).map((finding) => ({ node: managersNode, ...finding }));
  const { upgradeFailure: problem } = snapshot;
  const upgrade =
    problem === undefined ? [] : [{ node: managersNode, name: 'upgrade', problem, remedy: AFTER_STOPPED_UPGRADE }];
  setMaxListeners(0, signal);
  const found = new Map<CheckedNode, Finding[]>();
  const queue = snapshot.nodes.values();
  const work = async (): Promise<void> => {
    for (const checked of queue)
      if (!signal.aborted)
        found.set(checked, await checkNode(parts, snapshot, checked, signal, address.reconnectRemedy));
  };
  await Promise.all(Array.from({ length: NODES_AT_ONCE }, work));
  const isSampled = snapshot.members.length > MAX_PROBED_PEERS + 1;
  const unasked = snapshot.nodes.length - found.size;
  return {
    findings: address.findings.concat(
      store,
      restic,
      upgrade,
      snapshot.nodes.flatMap((checked) =>
        (found.get(checked) ?? []).map((finding) => ({ node: checked.node.name, ...finding })),
      ),
    ),
    warnings: [
      ...(isSampled ? [`each node tried the paths to ${MAX_PROBED_PEERS} others only`] : []),
      ...(unasked > 0 ? [`time ran out before ${unasked} of the nodes were checked`] : []),
    ],
  };
}
