import { z } from 'zod';
import { LogEntry } from '../../../shared/api/schemas.ts';
import { logCleaner } from '../../../shared/model/reasons.ts';
import { InputError, Refusal } from '../../../shared/util/errors.ts';
import { findServices } from '../../core/state/find.ts';
import type { State } from '../../core/state/state.ts';
import { splitSlotName } from '../../core/views/slot-name.ts';
import { slotLabel } from '../../core/views/slots.ts';
import { isAssigned } from '../../dispatcher/assignments.ts';
import type { Streams } from '../../dispatcher/streams.ts';
import { Reading, type Source } from '../../workers/logs/reading.ts';
import { type Api, type ApiParts, READ } from '../context.ts';
import { LIMITS } from '../guard/limits.ts';
import { onEachCommit, streamLines } from '../lines.ts';

const MAX_TASKS_PER_REQUEST = 1000;

/** The tasks that have a container. */
function sourcesOf(state: State, services: string[], taskId: string | undefined, slot: string | undefined): Source[] {
  return services
    .flatMap((name) => state.tasksOf(name))
    .filter(isAssigned)
    .filter((task) => task.status.containerId !== undefined && (taskId === undefined || task.id === taskId))
    .filter((task) => slot === undefined || String(slotLabel(state, task)) === slot)
    .map((task) => ({
      nodeId: task.nodeId,
      clean: logCleaner(task.spec.container),
      label: {
        task: task.id,
        service: task.spec.service,
        slot: slotLabel(state, task),
        node: state.nodes.get(task.nodeId)?.name ?? '',
      },
    }));
}

export function logRoutes(api: Api, parts: ApiParts): void {
  const { loop, clock, dispatcher } = parts;
  const querystring = z.object({
    of: z.string(),
    follow: z.stringbool().optional(),
    tail: z.coerce.number().int().nonnegative().optional(),
    sinceMs: z.coerce.number().optional(),
  });
  const config = { ...READ, streams: { what: 'streams of logs', limit: LIMITS.logStreams } };
  const summary = 'The logs of a service, stack, task or SERVICE.SLOT, one JSON value a line';

  api.get(
    '/v1/logs',
    { config, schema: { summary, querystring, produces: ['application/x-ndjson'], response: { 200: LogEntry } } },
    async ({ query: { of, follow = false, tail, sinceMs } }, reply) => {
      const { look, first } = await loop.read((state) => {
        const task = state.tasks.get(of);
        const { of: whole, slot } = splitSlotName(state, of);
        const services = task ? [task.spec.service] : findServices(state, whole).map(({ name }) => name);
        if (slot !== undefined && !state.tasksOf(whole).some((each) => String(slotLabel(state, each)) === slot))
          throw new Refusal('not-found', `${whole} has no slot ${slot}; see "berth ps ${whole}"`);
        const look = (): Source[] => sourcesOf(state, services, task?.id, slot);
        return { first: look(), look };
      });
      if (first.length > MAX_TASKS_PER_REQUEST) {
        throw new InputError(`${of} has more than ${MAX_TASKS_PER_REQUEST} tasks; name one service or task`);
      }
      await streamLines(parts, reply, async (writer) => {
        const streamsOf = (nodeId: string): Streams | undefined => dispatcher.streamsOf(nodeId);
        const reading = new Reading({ clock, writer, streamsOf }, { follow, tail, sinceMs });
        const update = (state: State): void =>
          reading.update(look().slice(0, MAX_TASKS_PER_REQUEST), (id) => !isAssigned(state.tasks.get(id)));
        try {
          await Promise.all([
            reading.begin(first),
            follow && onEachCommit(parts, writer.signal, () => loop.read(update)),
          ]);
        } finally {
          reading.close();
        }
      });
    },
  );
}
