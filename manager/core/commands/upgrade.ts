// The steps of `berth upgrade`, as the store records them.
import type { ManagerView } from '../../../shared/api/managers.ts';
import { SINCE } from '../../../shared/protocol/gates.ts';
import { Refusal } from '../../../shared/util/errors.ts';
import type { Upgrade } from '../state/records.ts';
import type { State } from '../state/state.ts';
import type { Transaction } from '../state/transaction.ts';
import {
  canUpgradeItself,
  type Daemon,
  daemonsOf,
  describeDaemon,
  isBehind,
  keyOf,
  liveUpgrade,
} from '../views/upgrade.ts';

export type UpgradeRequest = Pick<Upgrade, 'version' | 'startTimeoutMs' | 'programId' | 'backup'>;

/** The upgrade that has told a daemon to restart, and has yet to hear how that went. */
export function upgradeUnderWay(state: State, managers: ManagerView[]): Upgrade | undefined {
  const upgrade = liveUpgrade(state, managers.find(({ role }) => role === 'leader')?.version ?? '0.0.0');
  const { current, failure } = upgrade ?? {};
  const isThere = current && daemonsOf(state, managers).some((daemon) => keyOf(daemon) === keyOf(current));
  return isThere && failure === undefined ? upgrade : undefined;
}

/** Throws unless an upgrade of the managers to this version can begin. */
export function checkCanUpgrade(state: State, managers: ManagerView[], version: string): void {
  const underWay = upgradeUnderWay(state, managers);
  if (underWay && underWay.version !== version)
    throw new Refusal('conflict', `the upgrade to ${underWay.version} is under way; "berth upgrade" waits for it`);
  const tooOld = daemonsOf(state, managers).find((each) => each.kind === 'manager' && !canUpgradeItself(each));
  if (tooOld)
    throw new Refusal(
      'conflict',
      `${describeDaemon(tooOld)} has ${tooOld.version}, and managers upgrade themselves only from ${SINCE.upgrade} on; upgrade it by hand first`,
    );
}

/** Queues every daemon that is behind. An upgrade that is under way goes on as it is. */
export function beginUpgrade(tx: Transaction, managers: ManagerView[], request: UpgradeRequest, actor: string): void {
  const { state } = tx;
  const earlier = state.cluster.upgrade;
  if (upgradeUnderWay(state, managers)) return;
  const waiting = daemonsOf(state, managers)
    .filter((daemon) => isBehind(daemon, request.version) && canUpgradeItself(daemon))
    .map(({ kind, id }) => ({ kind, id }));
  const backup = request.backup ?? (earlier?.version === request.version ? earlier.backup : undefined);
  state.clusters.put({ ...state.cluster, upgrade: { ...request, backup, attempt: tx.random.id(), waiting } });
  const outcome = waiting.length > 0 ? 'has begun' : 'has nothing to do';
  tx.emit({ type: 'upgrade.started', message: `the upgrade to ${request.version} ${outcome}`, actor });
}

/** Applies a change, unless another `berth upgrade` has replaced the attempt. */
function change({ state }: Transaction, attempt: string, changed: (upgrade: Upgrade) => Partial<Upgrade>): void {
  const { upgrade } = state.cluster;
  if (upgrade?.attempt === attempt)
    state.clusters.put({ ...state.cluster, upgrade: { ...upgrade, ...changed(upgrade) } });
}

export function recordTurn(tx: Transaction, attempt: string, { kind, id }: Daemon): void {
  change(tx, attempt, () => ({ current: { kind, id } }));
}

export function recordUpgraded(tx: Transaction, attempt: string, daemon: Daemon): void {
  change(tx, attempt, ({ version, waiting }) => {
    tx.emit({ type: 'upgrade.progress', message: `${describeDaemon(daemon)} runs ${version}` });
    return { current: undefined, waiting: waiting.filter((other) => keyOf(other) !== keyOf(daemon)) };
  });
}

export function recordUpgradeFailure(tx: Transaction, attempt: string, daemon: Daemon, reason: string): void {
  change(tx, attempt, ({ version }) => {
    const failure = `the upgrade to ${version} stopped at ${describeDaemon(daemon)}: ${reason}`;
    tx.emit({ type: 'upgrade.stopped', message: failure });
    return { failure };
  });
}
