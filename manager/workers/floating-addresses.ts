// Asks the nodes about an address before it becomes a floating address.
import { setMaxListeners } from 'node:events';
import { isAtLeast } from '../../shared/protocol/gates.ts';
import { CHECK_ADDRESS } from '../../shared/protocol/network.ts';
import { messageOf, Refusal } from '../../shared/util/errors.ts';
import { someNames } from '../../shared/util/text.ts';
import { checkNewAddress } from '../core/network/floating.ts';
import { hasJoined } from '../core/network/membership.ts';
import { callNode } from '../dispatcher/call-node.ts';
import type { WorkerContext } from './run.ts';

const TIMEOUT_MS = 20_000;

/** Throws unless the address is free and some node can hold it. Returns warnings about the nodes that can't. */
export async function vetAddress(
  parts: Pick<WorkerContext, 'loop' | 'dispatcher'>,
  address: string,
): Promise<string[]> {
  const members = await parts.loop.read((state) => {
    if (state.network.floating.get(address)) return undefined;
    checkNewAddress(state, address);
    return [...state.nodes.values()].filter((node) => hasJoined(state, node) && state.presenceOf(node.id) === 'heard');
  });
  if (!members) return [`${address} is a floating address already`];
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  setMaxListeners(0, signal);
  const warnings: string[] = [];
  const older = members.filter(({ agentVersion }) => !isAtLeast(agentVersion, CHECK_ADDRESS.since));
  if (older.length > 0)
    warnings.push(`${someNames(older.map(({ name }) => name))} can't hold it without agent ${CHECK_ADDRESS.since}`);
  const asked = members
    .filter((node) => !older.includes(node))
    .map((node) =>
      callNode(parts, node, { call: CHECK_ADDRESS, params: address, signal }).then(
        (answer) => (answer.isOnLan ? [{ ...answer, name: node.name }] : []),
        (error: unknown) => {
          warnings.push(messageOf(error));
          return [];
        },
      ),
    );
  const onLan = (await Promise.all(asked)).flat();
  const refuse = (message: string): never => {
    throw new Refusal('conflict', [message, ...warnings].join('; '));
  };
  const conflict = onLan.find((each) => each.conflict)?.conflict;
  if (conflict)
    refuse(`${address} can't be used: ${conflict}; choose an address that nothing has, outside your DHCP range`);
  if (onLan.length === 0)
    refuse(
      `${address} is on the LAN of no node that is connected and on the cluster network; "berth node ls" shows their addresses`,
    );
  const lacking = onLan.filter(({ hasKeepalived }) => !hasKeepalived).map(({ name }) => name);
  if (lacking.length === onLan.length)
    refuse(`a floating address needs keepalived; install it on ${someNames(lacking)}`);
  if (lacking.length > 0) warnings.push(`${someNames(lacking)} can't hold it until keepalived is installed there`);
  return warnings;
}
