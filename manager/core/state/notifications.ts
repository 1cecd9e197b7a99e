// The stored records about notifications: where they go, what has been told, and what waits to be delivered.
import type { ChannelFormat, Notification } from '../../../shared/api/notifications.ts';
import type { Change } from './records.ts';
import { Table } from './table.ts';

/** Somewhere that notifications are sent. */
export interface Channel {
  name: string;
  format: ChannelFormat;
  host: string;
  sealedUrl: string;
  createdAtMs: number;
}

/** Something that users have been told of, and that has not been resolved yet. */
export interface Incident {
  kind: Notification['kind'];
  subject: string;
  /** What has been told. Users are told again of a new fact, such as another failed update of the same service. */
  facts?: string[] | undefined;
  sinceMs: number;
}

/** A message that one channel has yet to accept. */
export interface QueuedMessage {
  channel: string;
  /** Orders a channel's messages. */
  serial: number;
  notification: Notification;
}

/** When the manager last did one of its own scheduled jobs. */
export interface LastRun {
  job: 'backup' | 'update-check';
  atMs: number;
  error?: string | undefined;
}

export interface NotificationRecords {
  channel: Channel;
  incident: Incident;
  queuedMessage: QueuedMessage;
  lastRun: LastRun;
}

export const incidentKey = ({ kind, subject }: Pick<Incident, 'kind' | 'subject'>): string => `${kind}/${subject}`;
export const messageKey = ({ channel, serial }: QueuedMessage): string => `${channel}/${serial}`;

export class NotificationState {
  readonly tables: { [K in keyof NotificationRecords]: Table<K> };

  constructor(journal: Change[]) {
    this.tables = {
      channel: new Table('channel', journal, ({ name }) => name),
      incident: new Table('incident', journal, incidentKey),
      queuedMessage: new Table('queuedMessage', journal, messageKey),
      lastRun: new Table('lastRun', journal, ({ job }) => job),
    };
  }

  /** A channel's undelivered messages, oldest first. */
  queueOf(channel: string): QueuedMessage[] {
    const queue = [...this.tables.queuedMessage.values()].filter((message) => message.channel === channel);
    return queue.sort((a, b) => a.serial - b.serial);
  }
}
