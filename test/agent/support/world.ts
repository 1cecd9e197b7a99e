import { expect, vi } from 'vitest';
import { runAgent } from '../../../agent/agent.ts';
import { encodeToken } from '../../../shared/api/token.ts';
import { MAX_AGENT_MESSAGE_BYTES, readAgentMessage } from '../../../shared/protocol/messages.ts';
import { memoryState, recordingLog } from './builders.ts';
import { FakeClock, FakeEngine } from './fakes.ts';

export const TOKEN = encodeToken({ managers: ['m1:7373', 'm2:7373'], caHash: 'ca', secret: 'join' });
export const WELCOME = {
  type: 'welcome',
  clusterId: 'c1',
  epoch: 1,
  version: '0.1.0',
  managers: [],
  heartbeatMs: 1000,
};
export const set = (tasks, fields = {}) => ({
  type: 'assignments',
  epoch: 1,
  sequence: 1,
  full: true,
  tasks,
  removed: [],
  ...fields,
});

function fakeTransport(address) {
  const transport = {
    address,
    localAddress: '10.0.0.5',
    sent: [],
    isOpen: true,
    listen: (listener) => Object.assign(transport, { listener }),
    send(text) {
      expect(text.length).toBeLessThan(MAX_AGENT_MESSAGE_BYTES);
      transport.sent.push(readAgentMessage(text));
    },
    destroy: () => Object.assign(transport, { isOpen: false }),
    end: async () => transport.destroy(),
    of: (type) => transport.sent.filter((message) => message.type === type),
  };
  return transport;
}

export function world() {
  const clock = new FakeClock();
  const it = {
    clock,
    state: memoryState(),
    log: recordingLog(),
    engine: new FakeEngine(clock),
    hostname: 'host',
    probes: { cpu: { covers: ['cpus'], find: async () => ({ cpus: 2 }) } },
    config: { current: {}, reload: async () => false },
    schedule: () => () => undefined,
    random: () => 0.5,
    instance: 'run1',
    version: '0.1.0',
    postJoin: vi.fn(async (_credential, { name }) => ({ clusterId: 'c1', nodeId: 'id', name })),
    transports: [],
    dials: [],
    connect: async () => undefined,
    async dial({ managers }, signal) {
      it.dials.push({ atMs: clock.timeMs, managers, signal });
      await it.connect(signal, managers[0]);
      it.transports.push(fakeTransport(managers[0]));
      return it.transports.at(-1);
    },
    say(...messages) {
      for (const message of messages) it.transports.at(-1).listener.message(JSON.stringify(message));
      return clock.advance();
    },
    saved: () => JSON.parse(it.state.files.get('identity.json')),
    async start(settings = { join: TOKEN }) {
      await it.agent?.stop();
      it.agent = await runAgent({ labels: {}, ...settings }, it);
      await clock.advance();
    },
  };
  return it;
}

export async function connected(...tasks) {
  const it = world();
  await it.start();
  await it.say(WELCOME, set(tasks));
  await it.agent.connected;
  return it;
}
