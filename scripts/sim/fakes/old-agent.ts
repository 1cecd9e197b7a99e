import type { AgentMessage, ManagerMessage } from '../../../shared/protocol/messages.ts';

// Today's agent stands in for the first release, behind a filter that lets through only what that one knew.

export const OLD_VERSION = '0.1.0';

export function fromOldAgent(text: string): string {
  if (!text.includes('"facts"')) return text;
  const message: Extract<AgentMessage, { facts: unknown }> = JSON.parse(text);
  const { hostname, address, fingerprint } = message.facts;
  const { platform, cpus, memoryBytes, attributes, engineLabels, engine } = fingerprint;
  const known = { platform, cpus, memoryBytes, attributes, engineLabels, engine };
  return JSON.stringify({ ...message, facts: { hostname, address, fingerprint: known } });
}

export function toOldAgent(message: ManagerMessage): ManagerMessage {
  if (message.type === 'welcome') return { ...message, fenceAfterMs: undefined };
  if (message.type !== 'assignments') return message;
  const tasks = message.tasks.map(({ id, stack, service, slot, desired, container }) => ({
    id,
    stack,
    service,
    slot,
    desired,
    container: { ...container, devices: undefined, deviceRequests: undefined },
  }));
  return { ...message, tasks };
}
