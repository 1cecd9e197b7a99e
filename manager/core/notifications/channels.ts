// The commands `berth notify add` and `rm`.

import { Refusal } from '../../../shared/util/errors.ts';
import { didYouMean } from '../../../shared/util/suggest.ts';
import type { Channel } from '../state/notifications.ts';
import { messageKey } from '../state/notifications.ts';
import { someOf } from '../state/queries.ts';
import type { State } from '../state/state.ts';
import type { Transaction } from '../state/transaction.ts';

const MAX_CHANNELS = 20;

export function findChannel({ notifications: { tables } }: State, name: string): Channel {
  const channel = tables.channel.get(name);
  if (channel) return channel;
  throw new Refusal(
    'not-found',
    `there is no channel ${name}${didYouMean(name, tables.channel.keys()) || '; "berth notify ls" lists them'}`,
  );
}

export function addChannel(
  tx: Transaction,
  wanted: Omit<Channel, 'name' | 'createdAtMs'> & { name: string | undefined },
  actor: string,
): Channel {
  const channels = tx.state.notifications.tables.channel;
  if (channels.get(wanted.name))
    throw new Refusal('conflict', `there is a channel ${wanted.name} already; remove it, or give another --name`);
  if (channels.size >= MAX_CHANNELS)
    throw new Refusal('conflict', `a cluster can have ${MAX_CHANNELS} channels at most`);
  let name = wanted.name ?? wanted.format;
  for (let number = 2; channels.get(name); number++) name = `${wanted.format}-${number}`;
  tx.emit({ type: 'channel.added', message: `the channel ${name}, to ${wanted.host}, was added`, actor });
  return channels.put({ ...wanted, name, createdAtMs: tx.nowMs });
}

/** With the last channel for messages go the incidents, so that a new channel is told of those that last. */
export function removeChannel(tx: Transaction, name: string, actor: string): Channel {
  const { notifications } = tx.state;
  const { channel: channels, queuedMessage, incident: incidents } = notifications.tables;
  const channel = findChannel(tx.state, name);
  channels.delete(name);
  for (const message of notifications.queueOf(name)) queuedMessage.delete(messageKey(message));
  if (!takesMessages(tx.state)) for (const key of [...incidents.keys()]) incidents.delete(key);
  tx.emit({ type: 'channel.removed', message: `the channel ${name} was removed`, actor });
  return channel;
}

export function takesMessages({ notifications }: State): boolean {
  return someOf(notifications.tables.channel.values(), ({ format }) => format !== 'heartbeat');
}
