// The agent's side of the network helper: it starts the helper, keeps it up to date, and replaces one that fails.

import { once } from 'node:events';
import { rm } from 'node:fs/promises';
import { connect, type Socket } from 'node:net';
import { createInterface } from 'node:readline';
import { sameContent } from '../../../../shared/util/canonical.ts';
import { messageOf } from '../../../../shared/util/errors.ts';
import { VERSION } from '../../../../shared/util/version.ts';
import { startOwnProgram } from '../../../util/detached.ts';
import { runningPid, signal, unlessRefused } from '../../../util/programs.ts';
import type { HostContext } from '../../context.ts';
import { nft } from '../kernel/batches.ts';
import { forgetDnsFlows } from '../kernel/flows.ts';
import { HELPER_DNS_PORT } from '../layout.ts';
import { dropTable } from '../rules/frame.ts';
import type { Update, View } from '../view.ts';
import {
  HELPER_PID_FILE,
  HELPER_SOCKET,
  HELPER_TITLE,
  type HelperReply,
  type HelperRequest,
  type HelperState,
} from './protocol.ts';

const REPLY_TIMEOUT_MS = 15_000;
const RESTART_AFTER_MS = 2000;

function killHelper(): void {
  const pid = runningPid(HELPER_PID_FILE, HELPER_TITLE);
  if (pid !== undefined) signal(pid, 'SIGKILL');
}

/** No failure of the helper is passed on, because the agent's own DNS server stands in for it. */
export class HelperClient {
  private readonly context: Pick<HostContext, 'clock' | 'log'>;
  private readonly view: View;
  private readonly onChange: () => void;
  private socket: Socket | undefined;
  /** One for each request that has no reply yet. Each is given undefined if the helper has gone. */
  private readonly waiting: ((reply: HelperReply | undefined) => void)[] = [];
  /** The changes that the helper has yet to get. Undefined if it needs the whole view. */
  private unsent: Update[] | undefined;
  private sent: HelperState | undefined;
  private starting: Promise<void> | undefined;
  private startedAtMs = -Infinity;
  private warning: string | undefined;

  /** `onChange` is called when the helper has started or ended, and needs a `sync`. */
  constructor(context: Pick<HostContext, 'clock' | 'log'>, view: View, onChange: () => void) {
    this.context = context;
    this.view = view;
    this.onChange = onChange;
  }

  note(change: Update): void {
    this.unsent?.push(change);
  }

  /** Makes the next `sync` send everything, and the helper write its rules again. */
  forget(): void {
    this.unsent = undefined;
  }

  /** Resolves once a running helper has the view and the state. It doesn't wait for a helper to start. */
  async sync(state: HelperState): Promise<void> {
    if (!this.socket && !(await this.connect())) return this.start();
    if (this.unsent?.length === 0 && sameContent(state, this.sent)) return;
    const updates = this.unsent ?? [this.view.whole()];
    this.unsent = [];
    this.sent = state;
    const reply = await this.ask({ ...state, version: VERSION, updates });
    if (reply) this.warn(reply.error);
    if (reply?.error) this.forget();
  }

  async hasNamedTask(): Promise<boolean> {
    if (!this.socket || !this.sent) return true;
    return (await this.ask({ ...this.sent, version: VERSION, updates: [] }))?.hasNamedTask ?? true;
  }

  /** Leaves the helper running. */
  disconnect(): void {
    const { socket } = this;
    this.socket = undefined;
    this.unsent = undefined;
    this.sent = undefined;
    socket?.destroy();
    for (const resolve of this.waiting.splice(0)) resolve(undefined);
  }

  async remove(): Promise<void> {
    await this.starting;
    this.disconnect();
    killHelper();
    await nft([dropTable('ip6')]).catch(unlessRefused);
    for (const file of [HELPER_SOCKET, HELPER_PID_FILE]) await rm(file, { force: true });
  }

  private warn(error: string | undefined): void {
    if (error && error !== this.warning) this.context.log.warn({}, `the network helper has failed: ${error}`);
    this.warning = error;
  }

  private ask(request: HelperRequest): Promise<HelperReply | undefined> {
    // A helper that is stuck would go on holding the DNS port.
    const cancel = this.context.clock.after(REPLY_TIMEOUT_MS, () => {
      this.warn('it gave no answer, and is replaced');
      killHelper();
      this.disconnect();
    });
    this.socket?.write(`${JSON.stringify(request)}\n`);
    return new Promise<HelperReply | undefined>((resolve) => this.waiting.push(resolve)).finally(cancel);
  }

  private async connect(): Promise<boolean> {
    const socket = connect(HELPER_SOCKET);
    if (!(await once(socket, 'connect').catch(() => false))) return false;
    this.socket = socket;
    createInterface({ input: socket })
      .on('line', (line) => this.waiting.shift()?.(JSON.parse(line)))
      .on('error', () => undefined);
    socket.on('error', () => undefined);
    socket.on('close', () => {
      if (this.socket !== socket) return;
      this.disconnect();
      forgetDnsFlows(HELPER_DNS_PORT).catch(() => undefined);
      this.onChange();
    });
    return true;
  }

  private start(): void {
    const nowMs = this.context.clock.monotonicMs();
    if (this.starting || nowMs - this.startedAtMs < RESTART_AFTER_MS) return;
    this.startedAtMs = nowMs;
    const started = startOwnProgram('agent/hooks/network/helper/main.js', [VERSION]);
    this.starting = started
      .then(() => undefined, messageOf)
      .then((error) => {
        this.starting = undefined;
        if (error) this.warn(error);
        else this.onChange();
      });
  }
}
