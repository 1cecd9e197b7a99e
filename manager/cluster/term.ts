// Puts a leading manager together: the loop, the dispatcher, the workers and the API.

import { setMaxListeners } from 'node:events';
import type { IncomingMessage } from 'node:http';
import type { Duplex } from 'node:stream';
import { MANAGERS_HEADER, NOTICE_HEADER, type NotLeading, ROLE_HEADER } from '../../shared/api/headers.ts';
import type { ManagerKeys } from '../../shared/api/managers.ts';
import type { ClusterEvent } from '../../shared/api/schemas.ts';
import { systemClock } from '../../shared/util/clock.ts';
import { Refusal } from '../../shared/util/errors.ts';
import type { Log } from '../../shared/util/log.ts';
import type { ApiParts } from '../api/context.ts';
import { refuseUpgrade } from '../api/errors.ts';
import { Guard } from '../api/guard/guard.ts';
import { createApi } from '../api/server.ts';
import { upgrades } from '../api/sockets.ts';
import { recordTerm, takeOver } from '../core/commands/cluster.ts';
import { endOneOffs } from '../core/commands/one-offs.ts';
import { announceHold, noticeOf } from '../core/commands/restore/hold.ts';
import { setUpNetwork } from '../core/network/set-up.ts';
import type { Change } from '../core/state/records.ts';
import { Dispatcher } from '../dispatcher/dispatcher.ts';
import type { Store } from '../store/store.ts';
import { relayRoute, swarmSource } from '../swarm-api/source.ts';
import { startWorkers } from '../workers/start.ts';
import { openCluster } from './open.ts';
import { hashOfCa } from './pki/authority.ts';
import { readKeys } from './pki/keys.ts';
import type { ManagerProcess } from './process.ts';
import { type Undo, undoable } from './process.ts';

/** One period of leading the cluster. Each term loads the state anew. */
export interface Term {
  caHash: string;
  /** Tells the agents that the list of managers has changed. */
  announceManagers(): void;
  /** Disconnects the agents, stops the workers and refuses all changes with this reason. Reads are still answered. */
  halt(reason: string): void;
  close(): Promise<void>;
}

const STALE_NOTICE = "the manager can't reach its store, so this is what it knew until then";

function levelOf({ type, task }: ClusterEvent): 'debug' | 'info' | 'warn' {
  if (type === 'cluster.behind') return 'warn';
  return task ? 'debug' : 'info';
}

/** An event with an actor is in the audit trail too, and is logged only from there. */
function logEvents(log: Log, changes: Change[]): void {
  for (const change of changes) {
    if (change.kind === 'audit' && change.after)
      log.info({ event: change.after.type, actor: change.after.actor }, change.after.message);
    if (change.kind === 'event' && change.after && change.after.actor === undefined)
      log[levelOf(change.after)]({ event: change.after.type }, change.after.message);
  }
}

async function assemble(manager: ManagerProcess, store: Store, undos: Undo[]): Promise<Omit<Term, 'close'>> {
  const { folder, listener, log, peers, nodeTimeoutMs, lookUpImages, updateCheckMinute, backups, examineStore } =
    manager;
  const clock = systemClock;
  const { state, loop, ca, vault } = await openCluster(folder, store, clock, log);
  undos.push(() => loop.stop());
  await loop.submit((tx) => {
    recordTerm(tx);
    setUpNetwork(tx, manager.network);
    takeOver(tx);
    endOneOffs(tx);
    announceHold(tx);
  });
  if (state.cluster.restored) log.warn({}, noticeOf(state.cluster.restored));
  loop.listen((changes) => logEvents(log, changes));

  const managers = peers.addresses;
  const dispatcher = new Dispatcher({ state, loop, clock, log, nodeTimeoutMs, managers });
  const stopping = new AbortController();
  setMaxListeners(0, stopping.signal);
  const stopActing = (): void => {
    stopping.abort();
    dispatcher.stop();
  };
  undos.push(stopActing);
  const context = { state, loop, dispatcher, clock, log, stopping: stopping.signal };
  const guard = new Guard({ ...context, peers, onAuthenticated: (socket) => listener.noteAuthenticated(socket) });
  undos.push(() => guard.stop());
  const keys = { vault, readKeys: (): Promise<ManagerKeys> => readKeys(folder) };
  const settings = { folder, lookUpImages, updateCheckMinute, backups, examineStore };
  const workers = await startWorkers(context, { ...keys, ...settings, managers: manager.upgrades });
  const caHash = hashOfCa(ca);
  const parts: ApiParts = { ...context, ...workers, ...keys, guard, peers, caHash };
  const api = createApi(parts, await manager.serverCert(ca));
  const swarm = swarmSource(parts);
  if (peers.allowsStandbys) relayRoute(api, swarm);
  await api.ready();

  let halted: Refusal | undefined;
  const upgrade = upgrades(parts);
  api.server.on('upgrade', (request: IncomingMessage, stream: Duplex, head: Buffer) =>
    halted ? refuseUpgrade(stream, halted) : upgrade(request, stream, head),
  );
  api.server.prependListener('request', (request, response) => {
    if (peers.allowsStandbys) response.setHeader(MANAGERS_HEADER, managers.join());
    if (halted) response.setHeader(ROLE_HEADER, 'cut-off' satisfies NotLeading);
    if (halted) response.setHeader(NOTICE_HEADER, STALE_NOTICE);
    else if (state.cluster.restored && !request.url?.startsWith('/v1/restore'))
      response.setHeader(NOTICE_HEADER, noticeOf(state.cluster.restored));
  });
  listener.serve(api.server);
  undos.push(() => listener.stopServing(api.server));
  undos.push(manager.swarm.serve(swarm));
  log.info({ addresses: managers, cluster: state.cluster.id, epoch: state.cluster.epoch }, 'the manager is leading');

  return {
    caHash,
    announceManagers: () => dispatcher.announceManagers(),
    halt(reason) {
      const isFirst = !halted;
      halted = new Refusal('unavailable', `the cluster is read-only, and its containers run on: ${reason}`);
      loop.halt(halted);
      if (isFirst) stopActing();
    },
  };
}

export async function beginTerm(manager: ManagerProcess, store: Store): Promise<Term> {
  const [term, close] = await undoable((undos) => assemble(manager, store, undos));
  return { ...term, close };
}
