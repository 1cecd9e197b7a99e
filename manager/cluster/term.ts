import { setMaxListeners } from 'node:events';
import type { IncomingMessage } from 'node:http';
import type { Duplex } from 'node:stream';
import { MANAGERS_HEADER, NOTICE_HEADER, type NotLeading, ROLE_HEADER } from '../../shared/api/headers.ts';
import type { ClusterEvent } from '../../shared/api/schemas.ts';
import { systemClock } from '../../shared/util/clock.ts';
import { Refusal } from '../../shared/util/errors.ts';
import type { ApiParts, BaseParts } from '../api/context.ts';
import { Guard } from '../api/guard/guard.ts';
import { createApi } from '../api/server.ts';
import { upgrades } from '../api/sockets.ts';
import { refuseUpgrade } from '../api/upgrade.ts';
import { takeOver } from '../core/commands/cluster.ts';
import { recordTerm } from '../core/commands/restore/history.ts';
import { announceHold, noticeOf } from '../core/commands/restore/hold.ts';
import { setUpNetwork } from '../core/network/set-up.ts';
import { Dispatcher } from '../dispatcher/dispatcher.ts';
import type { Store } from '../store/store.ts';
import { relayRoute, swarmSource } from '../swarm-api/source.ts';
import { LookUps } from '../workers/images/look-up.ts';
import { ImageStore } from '../workers/images/store.ts';
import { InventoryWorker } from '../workers/inventory/inventory.ts';
import { openCluster } from './open.ts';
import { hashOfCa } from './pki/authority.ts';
import type { Seat } from './process.ts';
import { type Undo, undoable } from './undoable.ts';

/** One spell of leading the cluster, from loading its state. */
export interface Term {
  caHash: string;
  /** Tells the agents of a change to the seat's list of managers. */
  announceManagers(): void;
  /** Lets the agents go, refuses all changes for this reason, and goes on answering reads. */
  halt(reason: string): void;
  close(): Promise<void>;
}

const STALE = "the manager can't reach its store, so this is what it knew until then";

function levelOf({ type, task }: ClusterEvent): 'debug' | 'info' | 'warn' {
  if (type === 'cluster.behind') return 'warn';
  return task ? 'debug' : 'info';
}

async function assemble(seat: Seat, store: Store, undos: Undo[]): Promise<Omit<Term, 'close'>> {
  const { folder, front, log, peers, nodeTimeoutMs, lookUpImages } = seat;
  const clock = systemClock;
  const { state, loop, ca, vault } = await openCluster(folder, store, clock, log);
  undos.push(() => loop.stop());
  await loop.submit((tx) => {
    recordTerm(tx);
    setUpNetwork(tx, seat.network);
    takeOver(tx);
    announceHold(tx);
  });
  if (state.cluster.restored) log.warn({}, noticeOf(state.cluster.restored));
  loop.listen((changes) => {
    for (const change of changes) {
      if (change.kind === 'audit' && change.after)
        log.info({ event: change.after.type, actor: change.after.actor }, change.after.message);
      if (change.kind === 'event' && change.after && change.after.actor === undefined)
        log[levelOf(change.after)]({ event: change.after.type }, change.after.message);
    }
  });

  const managers = peers.addresses;
  const dispatcher = new Dispatcher({ state, loop, clock, log, nodeTimeoutMs, managers });
  const stopping = new AbortController();
  setMaxListeners(0, stopping.signal);
  const letGo = (): void => {
    stopping.abort();
    dispatcher.stop();
  };
  undos.push(letGo);
  const guard = new Guard({ state, loop, peers, clock, log, front });
  undos.push(() => guard.stop());
  const caHash = hashOfCa(ca);
  const base: BaseParts = {
    ...{ state, loop, dispatcher, guard, clock, log, vault, folder },
    ...{ peers, managers, caHash, lookUpImages, stopping: stopping.signal },
  };
  const parts: ApiParts = {
    ...base,
    imageStore: new ImageStore(base),
    lookUps: new LookUps(base),
    stock: new InventoryWorker(base),
  };
  const api = await createApi(parts, await seat.serverCert(ca));
  const swarm = swarmSource(parts);
  if (peers.forget) relayRoute(api, swarm);
  await api.ready();
  if (seat.backups) (await import('../workers/backup/schedule.ts')).scheduleBackups(parts, seat.backups);

  let halted: Refusal | undefined;
  const upgrade = upgrades(parts);
  api.server.on('upgrade', (request: IncomingMessage, stream: Duplex, head: Buffer) =>
    halted ? refuseUpgrade(stream, halted) : upgrade(request, stream, head),
  );
  api.server.prependListener('request', (request, response) => {
    if (peers.forget) response.setHeader(MANAGERS_HEADER, managers.join());
    if (halted) response.setHeader(ROLE_HEADER, 'cut-off' satisfies NotLeading);
    if (halted) response.setHeader(NOTICE_HEADER, STALE);
    else if (state.cluster.restored && !request.url?.startsWith('/v1/restore'))
      response.setHeader(NOTICE_HEADER, noticeOf(state.cluster.restored));
  });
  front.serve(api.server);
  undos.push(() => front.dismiss(api.server));
  undos.push(seat.swarm.serve(swarm));
  log.info({ addresses: managers, cluster: state.cluster.id, epoch: state.cluster.epoch }, 'the manager is leading');

  return {
    caHash,
    announceManagers: () => dispatcher.announceManagers(),
    halt(reason) {
      const isFirst = !halted;
      halted = new Refusal('unavailable', `the cluster is read-only, and its containers run on: ${reason}`);
      loop.halt(halted);
      if (isFirst) letGo();
    },
  };
}

export async function beginTerm(seat: Seat, store: Store): Promise<Term> {
  const [term, close] = await undoable((undos) => assemble(seat, store, undos));
  return { ...term, close };
}
