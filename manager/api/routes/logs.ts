import { z } from 'zod';
import { LogEntry } from '../../../shared/api.ts';
import { InputError, messageOf } from '../../../shared/errors.ts';
import { isAssigned } from '../../dispatcher/assignments.ts';
import type { LogRequest } from '../../dispatcher/streams.ts';
import { findServices } from '../../state/find.ts';
import type { State } from '../../state/state.ts';
import { slotLabel } from '../../views/slots.ts';
import { type Api, type ApiParts, READ } from '../context.ts';
import { type LineWriter, onEachCommit, streamLines } from '../lines.ts';

const MAX_TASKS_PER_REQUEST = 1000;

interface Source {
  nodeId: string;
  label: { task: string; service: string; slot: number | string; node: string };
}

/** The tasks that have a container. */
function sourcesOf(state: State, services: string[], taskId: string | undefined): Source[] {
  return services
    .flatMap((name) => [...state.slotsByService.of(name).values()].flat())
    .filter(isAssigned)
    .filter((task) => task.status.containerId !== undefined && (taskId === undefined || task.id === taskId))
    .map((task) => ({
      nodeId: task.nodeId,
      label: {
        task: task.id,
        service: task.spec.service,
        slot: slotLabel(state, task),
        node: state.nodes.get(task.nodeId)?.name ?? '',
      },
    }));
}

/** A node that can't be asked costs a warning, not the other nodes' lines. */
async function relay(
  { dispatcher }: ApiParts,
  writer: LineWriter,
  { nodeId, label }: Source,
  request: LogRequest,
): Promise<void> {
  try {
    const streams = dispatcher.streamsOf(nodeId);
    if (!streams) throw new Error('the node is not answering');
    for await (const lines of streams.logs(request, writer.signal)) {
      await writer.write(lines.map((line) => ({ ...line, ...label })));
    }
  } catch (error) {
    const warning = `no more logs of ${label.service}.${label.slot} on ${label.node}: ${messageOf(error)}`;
    if (!writer.signal.aborted) await writer.write([{ warning }]).catch(() => undefined);
  }
}

export function logRoutes(api: Api, parts: ApiParts): void {
  const { loop } = parts;
  const querystring = z.object({
    of: z.string(),
    follow: z.stringbool().optional(),
    tail: z.coerce.number().int().nonnegative().optional(),
    sinceMs: z.coerce.number().optional(),
  });
  const summary = 'The logs of a service, stack or task, one JSON value a line';

  api.get(
    '/v1/logs',
    { config: READ, schema: { summary, querystring, produces: ['application/x-ndjson'], response: { 200: LogEntry } } },
    async ({ query: { of, follow = false, tail, sinceMs } }, reply) => {
      const { look, first } = await loop.read((state) => {
        const task = state.tasks.get(of);
        const services = task ? [task.spec.service] : findServices(state, of).map(({ name }) => name);
        return { first: sourcesOf(state, services, task?.id), look: () => sourcesOf(state, services, task?.id) };
      });
      if (first.length > MAX_TASKS_PER_REQUEST) {
        throw new InputError(`${of} has more than ${MAX_TASKS_PER_REQUEST} tasks; name one service or task`);
      }
      await streamLines(parts, reply, async (writer) => {
        const relays = first.map((source) =>
          relay(parts, writer, source, { taskId: source.label.task, follow, tail, sinceMs }),
        );
        let seen = new Set(first.map(({ label }) => label.task));
        if (follow) {
          await onEachCommit(parts, writer.signal, async () => {
            const sources = (await loop.read(look)).slice(0, MAX_TASKS_PER_REQUEST);
            for (const source of sources) {
              if (!seen.has(source.label.task))
                void relay(parts, writer, source, { taskId: source.label.task, follow });
            }
            seen = new Set(sources.map(({ label }) => label.task));
          });
        }
        await Promise.all(relays);
      });
    },
  );
}
