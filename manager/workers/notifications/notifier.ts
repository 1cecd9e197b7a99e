// Looks for problems, and delivers each channel's messages in order. With no channel it does nothing.
import type { ChannelRequest, ChannelView, Notification } from '../../../shared/api/notifications.ts';
import type { Finding } from '../../../shared/protocol/doctor.ts';
import { type DiskUsage, MAX_DISK_PATHS, READ_DISKS } from '../../../shared/protocol/usage.ts';
import { backOffMs } from '../../../shared/util/back-off.ts';
import { diskUsage } from '../../../shared/util/disk-usage.ts';
import { messageOf, Refusal } from '../../../shared/util/errors.ts';
import { byName } from '../../../shared/util/text.ts';
import { pause } from '../../../shared/util/wait.ts';
import { addChannel, findChannel, removeChannel, takesMessages } from '../../core/notifications/channels.ts';
import { reviewIncidents } from '../../core/notifications/incidents.ts';
import type { Channel } from '../../core/state/notifications.ts';
import { messageKey } from '../../core/state/notifications.ts';
import type { Node } from '../../core/state/records.ts';
import { callNode } from '../../dispatcher/call-node.ts';
import { Connections, type Route } from '../registry/connections.ts';
import { askOnce } from '../registry/http.ts';
import type { WorkerContext } from '../run.ts';
import { runWorker } from '../run.ts';
import type { Vault } from '../secrets/vault.ts';
import { Wakeup } from '../streaming.ts';
import { readChannelUrl, requestFor } from './formats.ts';

const REVIEW_EVERY_MS = 3000;
const DISKS_EVERY_MS = 60_000;
const DISKS_TIMEOUT_MS = 10_000;
const HEARTBEAT_EVERY_MS = 60_000;
/** An endpoint that answers later than this has the message, and yet gets it again and again. */
const SEND_TIMEOUT_MS = 20_000;
const FIRST_RETRY_MS = 1000;
const MAX_RETRY_MS = 60_000;
const MAX_RETRY_AFTER_MS = 3_600_000;
/** A message that is this late says when it was made. */
const LATE_MS = 120_000;
/** The endpoint has refused this message, and may take the next. Repeating it would hold that one up. */
const REFUSES_MESSAGE = [400, 413, 422];

interface Parts extends WorkerContext {
  vault: Vault;
  /** The manager's folder, whose disk is watched too. */
  folder: string;
  examineStore(): Promise<Finding[]>;
}

interface Failure {
  error: string;
  isFinal: boolean;
  retryAfterMs: number;
}

function hintFor(status: number): string {
  if (status < 400) return '; give the URL that it redirects to';
  if (REFUSES_MESSAGE.includes(status)) return '; it may take another --format';
  if (status === 401 || status === 403) return '; check the token or login in the URL';
  return status === 404 ? '; check the URL' : '';
}

export class Notifier {
  private readonly parts: Parts;
  /** By channel: why the latest attempt failed. */
  private readonly errors = new Map<string, string>();
  private readonly disks = new Map<string, Omit<DiskUsage, 'path'>>();
  private storeFindings: Finding[] = [];

  constructor(parts: Parts) {
    this.parts = parts;
    runWorker(parts, (signal) => this.run(signal));
  }

  list(): Promise<ChannelView[]> {
    return this.parts.loop.read((state) =>
      [...state.notifications.tables.channel.values()].sort(byName).map((channel) => this.viewOf(channel)),
    );
  }

  async add(request: ChannelRequest, actor: string): Promise<ChannelView> {
    const { loop, vault } = this.parts;
    const { format, url } = readChannelUrl(request);
    return loop.submit((tx) => {
      const isSame = (other: Channel): boolean =>
        other.format === format && vault.open(other.sealedUrl).toString() === url.href;
      const same = [...tx.state.notifications.tables.channel.values()].find(isSame);
      if (same && (request.name ?? same.name) !== same.name)
        throw new Refusal('conflict', `the channel ${same.name} has that URL already`);
      return this.viewOf(
        same ?? addChannel(tx, { name: request.name, format, host: url.host, sealedUrl: vault.seal(url.href) }, actor),
      );
    });
  }

  async remove(name: string, actor: string): Promise<ChannelView> {
    const view = await this.parts.loop.submit((tx) => this.viewOf(removeChannel(tx, name, actor)));
    this.errors.delete(name);
    return view;
  }

  /** Sends one message at once, ahead of the queue. The answer's `error` says how that went. */
  async test(name: string, actor: string): Promise<ChannelView> {
    const { channel, notification } = await this.parts.loop.submit((tx) => {
      const channel = findChannel(tx.state, name);
      tx.audit({ type: 'channel.tested', message: `the channel ${name} was tested`, actor });
      const text = { title: 'A test from Berth', message: `The channel ${name} works.` };
      const notification: Notification = {
        id: tx.random.id(),
        time: new Date(tx.nowMs).toISOString(),
        kind: 'test',
        status: 'info',
        subjects: [],
        ...text,
      };
      return { channel, notification };
    });
    await this.send(channel, notification, this.parts.stopping);
    return this.viewOf(channel);
  }

  private viewOf({ name, format, host, createdAtMs }: Channel): ChannelView {
    const queued = this.parts.state.notifications.queueOf(name).length;
    return {
      name,
      format,
      host,
      createdAt: new Date(createdAtMs).toISOString(),
      queued,
      error: this.errors.get(name) ?? null,
    };
  }

  /** Keeps one loop going for each channel, and those that find problems while any channel takes messages. */
  private run(signal: AbortSignal): void {
    const { state, loop, log } = this.parts;
    const loops = new Map<unknown, AbortController>();
    const keepLoops = (): void => {
      const wanted = new Map<unknown, (ended: AbortSignal) => Promise<void>>();
      for (const channel of signal.aborted ? [] : state.notifications.tables.channel.values())
        wanted.set(channel, (ended) =>
          channel.format === 'heartbeat' ? this.beat(channel, ended) : this.deliver(channel, ended),
        );
      if (!signal.aborted && takesMessages(state))
        wanted.set('review', (ended) => this.review(ended)).set('disks', (ended) => this.watchDisks(ended));
      for (const [key, controller] of loops) if (!wanted.has(key) && loops.delete(key)) controller.abort();
      for (const [key, start] of wanted) {
        if (loops.has(key)) continue;
        const controller = new AbortController();
        loops.set(key, controller);
        start(controller.signal).catch((error: unknown) => log.error({ err: error }, 'notifications have stopped'));
      }
    };
    const stopListening = loop.listen((changes) => changes.some(({ kind }) => kind === 'channel') && keepLoops());
    signal.addEventListener('abort', stopListening);
    signal.addEventListener('abort', keepLoops);
    keepLoops();
  }

  private async review(signal: AbortSignal): Promise<void> {
    const { loop, clock } = this.parts;
    for (await pause(clock, REVIEW_EVERY_MS, signal); !signal.aborted; await pause(clock, REVIEW_EVERY_MS, signal))
      loop.post((tx) => takesMessages(tx.state) && reviewIncidents(tx, this.disks, this.storeFindings));
  }

  private async watchDisks(signal: AbortSignal): Promise<void> {
    const { loop, clock, folder, examineStore } = this.parts;
    const ask = async (node: Node, paths: string[]): Promise<[string, DiskUsage][]> => {
      const request = {
        call: READ_DISKS,
        params: paths.slice(0, MAX_DISK_PATHS),
        signal: AbortSignal.timeout(DISKS_TIMEOUT_MS),
      };
      const disks = await callNode(this.parts, node, request).catch(() => []);
      return disks.map((disk) => [`${disk.path} on ${node.name}`, disk]);
    };
    // The first pause lets the nodes connect to a manager that has just started.
    for (await pause(clock, REVIEW_EVERY_MS, signal); !signal.aborted; await pause(clock, DISKS_EVERY_MS, signal)) {
      const asked = await loop.read((state) =>
        [...state.nodes.values()].map((node) => {
          const pins = [...state.pins.byNode.of(node.id).values()].filter(
            ({ kind, service }) => kind === 'path' && state.services.get(service),
          );
          return ask(node, [...new Set(pins.map(({ name }) => name))].sort());
        }),
      );
      const [own, ofNodes, ofStore] = await Promise.all([diskUsage([folder]), Promise.all(asked), examineStore()]);
      this.storeFindings = ofStore;
      this.disks.clear();
      for (const [subject, disk] of ofNodes.flat()) this.disks.set(subject, disk);
      for (const disk of own) this.disks.set(`${disk.path} on the manager`, disk);
    }
  }

  private async beat(channel: Channel, signal: AbortSignal): Promise<void> {
    const { loop, clock } = this.parts;
    const nothing: Notification = {
      id: '',
      time: '',
      kind: 'test',
      status: 'info',
      subjects: [],
      title: '',
      message: '',
    };
    // A manager that can't save can't notify either, and has to fall silent too.
    for (; !signal.aborted; await pause(clock, HEARTBEAT_EVERY_MS, signal))
      if (loop.isSaving) await this.send(channel, nothing, signal);
  }

  private async deliver(channel: Channel, signal: AbortSignal): Promise<void> {
    const { loop, clock, log } = this.parts;
    const wakeup = new Wakeup();
    const stopListening = loop.listen(
      (changes) => changes.some(({ kind }) => kind === 'queuedMessage') && wakeup.notify(),
    );
    signal.addEventListener('abort', wakeup.notify);
    let [failures, deliveredId] = [0, ''];
    while (!signal.aborted) {
      const [message] = await loop.read((state) => state.notifications.queueOf(channel.name));
      if (!message) {
        await wakeup.wait();
        continue;
      }
      const { notification } = message;
      const failure = notification.id === deliveredId ? undefined : await this.send(channel, notification, signal);
      if (signal.aborted && failure) break;
      if (failure && (failures === 0 || failure.isFinal)) {
        const fate = failure.isFinal ? 'was dropped' : 'will be sent again';
        log.warn({}, `a message to the channel ${channel.name} ${fate}: ${failure.error}`);
      }
      if (!failure || failure.isFinal) {
        deliveredId = notification.id;
        const isSaved = await loop
          .submit(({ state }) => state.notifications.tables.queuedMessage.delete(messageKey(message)))
          .then(
            () => true,
            () => false,
          );
        failures = isSaved ? 0 : failures;
        if (isSaved) continue;
      }
      await pause(
        clock,
        Math.max(backOffMs(failures++, FIRST_RETRY_MS, MAX_RETRY_MS), failure?.retryAfterMs ?? 0),
        signal,
      );
    }
    stopListening();
  }

  /** Goes through the same proxy as the manager's image look-ups, and follows no redirect. */
  private async send(
    { name, format, sealedUrl }: Channel,
    notification: Notification,
    signal: AbortSignal,
  ): Promise<Failure | undefined> {
    const { vault, clock } = this.parts;
    const { time, message } = notification;
    const isLate = clock.nowMs() - Date.parse(time) > LATE_MS;
    const dated = isLate ? { ...notification, message: `At ${time}:\n${message}` } : notification;
    const { url, request } = requestFor(format, new URL(vault.open(sealedUrl).toString()), dated);
    const connections = new Connections({ insecureRegistries: [] });
    const routeTo = async (): Promise<Route> => ({
      ...(await connections.routeTo(url, [])),
      isInsecure: url.protocol === 'http:',
    });
    const failure = await askOnce(url, request, { routeTo, signal, timeoutMs: SEND_TIMEOUT_MS }).then(
      ({ status, headers }): Failure | undefined => {
        if (status >= 200 && status < 300) return undefined;
        const retryAfterMs = Math.min(Number(headers['retry-after']) * 1000 || 0, MAX_RETRY_AFTER_MS);
        return {
          error: `${url.host} answered with status ${status}${hintFor(status)}`,
          isFinal: REFUSES_MESSAGE.includes(status),
          retryAfterMs,
        };
      },
      (error: unknown): Failure => ({ error: messageOf(error), isFinal: false, retryAfterMs: 0 }),
    );
    connections.close();
    if (signal.aborted) return failure;
    if (failure) this.errors.set(name, failure.error);
    else this.errors.delete(name);
    return failure;
  }
}
