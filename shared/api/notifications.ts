// The API's bodies for notifications.
import { z } from 'zod';

/** `heartbeat` gets no messages. Its URL is fetched every minute, so that its silence shows that the manager is down. */
export const ChannelFormat = z.enum(['webhook', 'ntfy', 'gotify', 'slack', 'discord', 'heartbeat']);

export const ChannelRequest = z.strictObject({
  url: z.string().max(2048),
  /** Left out: it follows from the URL. */
  format: ChannelFormat.optional(),
  /** Left out: the format, with a number if that is taken. */
  name: z
    .string()
    .regex(/^\w[\w.-]{0,62}$/, 'a name is up to 63 letters, digits, ".", "-" and "_"')
    .optional(),
});

/** Somewhere that notifications are sent. Of its URL, only the host is ever shown. */
export const ChannelView = z.object({
  name: z.string(),
  format: ChannelFormat,
  host: z.string(),
  createdAt: z.string(),
  /** How many messages wait to be delivered. */
  queued: z.int(),
  /** Why the latest attempt failed, if it did. */
  error: z.string().nullable(),
});

/** One message, and the body that a plain webhook gets. */
export interface Notification {
  /** The same in every attempt, so that a receiver can drop a repeat. */
  id: string;
  time: string;
  kind:
    | 'node'
    | 'service'
    | 'update'
    | 'job'
    | 'backup'
    | 'upgrade'
    | 'snapshot'
    | 'standby'
    | 'failover'
    | 'disk'
    | 'store'
    | 'image'
    | 'test';
  status: 'firing' | 'resolved' | 'info';
  /** The names of the nodes, services or images that it is about. */
  subjects: string[];
  title: string;
  message: string;
}

export type ChannelFormat = z.infer<typeof ChannelFormat>;
export type ChannelRequest = z.infer<typeof ChannelRequest>;
export type ChannelView = z.infer<typeof ChannelView>;
