// Saves the data of some services, one set after another. A set that fails stops no other.

import type { NotCovered } from '../../../shared/api/snapshots.ts';
import { SINCE } from '../../../shared/protocol/gates.ts';
import { MEASURE, type Measured } from '../../../shared/protocol/staging.ts';
import { messageOf } from '../../../shared/util/errors.ts';
import { formatBytes } from '../../../shared/util/quantity.ts';
import { notCoveredOf, planSet, requestFor, type Use, usesOf } from '../../core/snapshots/coverage.ts';
import { noteAttempt } from '../../core/snapshots/schedule.ts';
import { type SnapshotSet, servicesSavedIn } from '../../core/snapshots/sets.ts';
import { snapshotView, summaryOf } from '../../core/snapshots/views.ts';
import { isAnswering, mayStage } from '../../core/state/queries.ts';
import type { Node } from '../../core/state/records.ts';
import type { State } from '../../core/state/state.ts';
import { beginStep, type Run, type RunParts } from './runs.ts';
import { type SetToSave, saveSet } from './save-set.ts';

const slotKey = ({ service, slot, nodeId }: Use): string => `${service}/${slot} ${nodeId}`;

function nodeToAsk(state: State, { nodeId, service }: Use): Node {
  const node = state.nodes.get(nodeId);
  if (!node)
    throw new Error(`its data was on a node that was removed; "berth snapshot restore ${service}" brings it back`);
  if (!isAnswering(state, nodeId)) throw new Error(`${node.name} is not answering`);
  if (!mayStage(node)) throw new Error(`${node.name} needs agent ${SINCE.staging}`);
  return node;
}

export class ServiceSaver {
  private readonly parts: RunParts;
  private readonly run: Run;
  private readonly beganAtMs: number;
  /** By slot: the set that has its data, or why it has none. */
  private readonly outcomes = new Map<string, SnapshotSet | Error | undefined>();
  /** By node id and data name: why it is left out. */
  private readonly leftOut = new Map<string, string>();
  private count = 0;

  constructor(parts: RunParts, run: Run) {
    this.parts = parts;
    this.run = run;
    this.beganAtMs = parts.clock.nowMs();
  }

  /** The services that share data with these are saved with them. */
  async save(names: string[]): Promise<void> {
    const { loop } = this.parts;
    const { view, signal } = this.run;
    const pending = new Set(names);
    for (const name of pending) {
      const { uses, notCovered } = await loop.read((state) => {
        const service = state.services.get(name);
        return { uses: service ? usesOf(state, service) : [], notCovered: service ? notCoveredOf(state, service) : [] };
      });
      for (const use of uses) if (!this.outcomes.has(slotKey(use))) await this.saveSlot(use);
      signal.throwIfAborted();
      const outcomes = [...new Set(uses.flatMap((use) => this.outcomes.get(slotKey(use)) ?? []))];
      const sets = outcomes.filter((each): each is SnapshotSet => !(each instanceof Error));
      const errors = outcomes.flatMap((each) => (each instanceof Error ? each.message : []));
      const error = errors.length > 0 ? [...new Set(errors)].join('; ') : undefined;
      const leftOut = this.leftOutOf(uses);
      for (const other of sets.flatMap(servicesSavedIn)) pending.add(other);
      view.notCovered.push(...notCovered, ...leftOut);
      if (error) view.errors.push(`${name} was not saved: ${error}`);
      const outcome = error ? { error } : { saved: summaryOf(sets), leftOut };
      if (uses.length > 0)
        await loop.submit((tx) => noteAttempt(tx, { subject: name, beganAtMs: this.beganAtMs, ...outcome }));
    }
  }

  private leftOutOf(uses: Use[]): NotCovered[] {
    const all = uses.flatMap(({ service, nodeId, name: data }) => {
      const reason = this.leftOut.get(`${nodeId} ${data}`);
      return reason ? { service, data, reason } : [];
    });
    return [...new Map(all.map((each) => [each.data, each])).values()];
  }

  private async saveSlot(use: Use): Promise<void> {
    let [slots, outcome]: [Use[], SnapshotSet | Error | undefined] = [[use], undefined];
    try {
      const toSave = await this.measure(use);
      slots = toSave?.set.uses ?? slots;
      outcome = toSave && (await saveSet(this.parts, this.run, toSave));
      if (outcome) this.run.view.snapshots.push(snapshotView(outcome));
      beginStep(this.run, null);
    } catch (error) {
      outcome = new Error(messageOf(error));
    }
    for (const each of slots) this.outcomes.set(slotKey(each), outcome);
  }

  /** Plans the slot's set again each time that a folder turns out to be left out, since that may have tied others to it. */
  private async measure(use: Use): Promise<SetToSave | undefined> {
    const { loop, staging } = this.parts;
    const measured = new Map<string, Measured>();
    beginStep(this.run, `Measuring the data of ${use.service}`);
    for (;;) {
      const { node, onNode, set } = await loop.read((state) => {
        const onNode = [...state.services.values()]
          .flatMap((service) => usesOf(state, service))
          .filter(({ nodeId, name }) => nodeId === use.nodeId && !this.leftOut.has(`${nodeId} ${name}`));
        return { node: nodeToAsk(state, use), onNode, set: planSet(state, onNode, use) };
      });
      if (!set) return undefined;
      const requests = set.sources
        .filter(({ name }) => !measured.has(name))
        .map(({ name }) => requestFor(onNode, name));
      if (requests.length === 0) {
        const sources = set.sources.flatMap(({ name }) => measured.get(name) ?? []);
        const problem = sources.find((source) => source.problem)?.problem;
        if (problem) throw new Error(`${node.name}: ${problem}`);
        for (const { name, foreignWriters = [] } of sources)
          for (const writer of foreignWriters)
            this.run.view.warnings.push(
              `the container ${writer} on ${node.name}, which is not Berth's to pause, also writes to ${name}`,
            );
        return { set, node, sources, number: ++this.count };
      }
      const { obstacle, sources } = await staging.ask(node, MEASURE, { sources: requests }, this.run.signal);
      if (obstacle) throw new Error(`${node.name}: ${obstacle}`);
      for (const [index, { limitBytes = Infinity, ...request }] of requests.entries()) {
        const source = { ...(sources[index] ?? { bytes: 0, problem: 'it was not measured' }), ...request };
        const tooLarge = `it holds more than ${formatBytes(limitBytes)}; x-berth.snapshot.max_folder_size raises that limit`;
        const reason = source.bytes > limitBytes ? tooLarge : request.isReadOnly && source.problem;
        measured.set(request.name, source);
        if (reason) this.leftOut.set(`${node.id} ${request.name}`, reason);
      }
    }
  }
}
