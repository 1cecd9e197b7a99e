import { recordTerm, takeOver } from '../../manager/core/commands/cluster.ts';
import { announceHold } from '../../manager/core/commands/restore/hold.ts';
import { Random } from '../../manager/core/state/random.ts';
import type { State } from '../../manager/core/state/state.ts';
import { Dispatcher, REMOVED } from '../../manager/dispatcher/dispatcher.ts';
import { DEFAULT_NODE_TIMEOUT_MS } from '../../manager/dispatcher/liveness.ts';
import { type Command, Loop } from '../../manager/loop.ts';
import { loadState } from '../../manager/store/codec.ts';
import { type ManagerMessage, readAgentMessage } from '../../shared/protocol/messages.ts';
import { sha256 } from '../../shared/util/canonical.ts';
import { InputError, messageOf, Refusal } from '../../shared/util/errors.ts';
import type { Log } from '../../shared/util/log.ts';
import { DISK_FULL, type Disk } from './fakes/disk.ts';
import type { Socket } from './fakes/network.ts';
import { Life, Spell, type Time } from './fakes/time.ts';
import type { Journal } from './journal.ts';

export const MANAGER_ADDRESS = 'manager:7420';
const RESTART_MS = 1000;

/** A log that writes warnings to the journal. An error counts as a violation, unless it is the simulated full disk. */
export function logInto(journal: Journal, who: string): Log {
  const tell = (_fields: object, message: string): void => journal.tell(() => `${who} logs: ${message}`);
  const error = (fields: { err?: unknown }, message: string): void => {
    if (fields.err !== DISK_FULL) journal.violate('throws', `${who}: ${message}: ${messageOf(fields.err)}`);
  };
  return { debug: () => undefined, info: () => undefined, warn: tell, error };
}

export interface ManagerParts {
  seed: string;
  time: Time;
  disk: Disk;
  journal: Journal;
  /** Sees each message that the manager sends to an agent. */
  sending(message: ManagerMessage): void;
  started?(running: RunningManager): void;
}

export interface RunningManager {
  state: State;
  loop: Loop;
  dispatcher: Dispatcher;
  clock: Life;
  log: Log;
}

/** The simulated manager's process. It is put together as `beginTerm` does it, and started again whenever it dies. */
export class Manager {
  running: RunningManager | undefined;
  private readonly parts: ManagerParts;
  private readonly downtime: Spell;
  private life: Life;
  private sockets: Socket[] = [];
  private starts = 0;

  constructor(parts: ManagerParts) {
    this.parts = parts;
    this.life = new Life(parts.time);
    this.downtime = new Spell(parts.time, () => this.start());
  }

  start(): void {
    this.life = new Life(this.parts.time);
    this.assemble(this.life).catch((error: unknown) => {
      if (error instanceof Refusal || error === DISK_FULL) this.crash(RESTART_MS, false);
      else this.parts.journal.violate('throws', `the manager can't start: ${messageOf(error)}`);
    });
  }

  /** With `isSilent`, the agents' connections go quiet and aren't reset, as when the host loses power. */
  crash(forMs: number, isSilent: boolean): void {
    this.parts.journal.tell(() => 'the manager dies');
    this.life.isAlive = false;
    this.running = undefined;
    for (const socket of this.sockets.splice(0)) {
      if (isSilent) socket.vanish();
      else socket.destroy();
    }
    this.downtime.cast(forMs);
  }

  /** Never settles if the manager dies first. */
  async submit<Result>(command: Command<Result>): Promise<Result> {
    if (!this.running) throw new Refusal('unavailable', 'the manager is down');
    return this.running.loop.submit(command);
  }

  accept(secret: string, socket: Socket, translate: (message: ManagerMessage) => ManagerMessage): void {
    const { journal, sending } = this.parts;
    if (this.running?.state.removedNodes.get(sha256(secret))) {
      socket.send(JSON.stringify(REMOVED));
      socket.close();
      return;
    }
    const node = this.running?.state.nodesBySecretHash.get(sha256(secret));
    if (!node || !this.running) throw new Error('the connection was refused');
    const { life } = this;
    const receiver = this.running.dispatcher.accept(node.id, {
      send(message) {
        sending(message);
        socket.send(JSON.stringify(translate(message)));
      },
      close() {
        socket.close();
        life.after(1, receiver.closed);
      },
    });
    this.sockets.push(socket);
    socket.onClose = receiver.closed;
    socket.onMessage = (text) => {
      try {
        const message = readAgentMessage(text);
        if (message) receiver.receive(message);
      } catch (error) {
        journal.violate('throws', `the manager can't take a message of ${node.name}: ${messageOf(error)}`);
      }
    };
  }

  private async assemble(clock: Life): Promise<void> {
    const { seed, disk, journal } = this.parts;
    const store = disk.open(clock);
    const log = logInto(journal, 'the manager');
    const state = await loadState(store);
    const loop = new Loop({ state, store, clock, log, random: new Random(`${seed} manager ${++this.starts}`) });
    const submit = loop.submit.bind(loop);
    // The dispatcher swallows the failures of its commands, so an unexpected error is reported here.
    loop.submit = (command) =>
      submit((tx) => {
        try {
          return command(tx);
        } catch (error) {
          if (!(error instanceof Refusal || error instanceof InputError)) log.error({ err: error }, 'a command threw');
          throw error;
        }
      });
    if (state.clusters.size === 0) await loop.submit((tx) => state.clusters.put({ id: tx.random.id(), epoch: 0 }));
    await loop.submit((tx) => {
      recordTerm(tx);
      takeOver(tx);
      announceHold(tx);
    });
    const settings = { nodeTimeoutMs: DEFAULT_NODE_TIMEOUT_MS, managers: [MANAGER_ADDRESS] };
    const base = { state, loop, clock, log };
    this.running = { ...base, dispatcher: new Dispatcher({ ...base, ...settings }) };
    this.parts.started?.(this.running);
  }
}
