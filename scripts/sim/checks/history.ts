import type { ManagerMessage } from '../../../shared/protocol/messages.ts';
import type { Journal } from '../journal.ts';
import { type Commit, isOver, nameOf, type Stored } from '../stored.ts';

const STATES = ['pending', 'assigned', 'starting', 'running'];
const WISHES = ['ready', 'running', 'shutdown'];

export function checkForwards({ tasks }: Commit, journal: Journal): void {
  for (const { before, after } of tasks) {
    if (!before) continue;
    const [from, to] = [before.status.state, after.status.state];
    const wentBack = isOver(before) ? to !== from : !isOver(after) && STATES.indexOf(to) < STATES.indexOf(from);
    if (wentBack) journal.violate('backwards', `${nameOf(after)} went from ${from} to ${to}`);
    if (WISHES.indexOf(after.desired) < WISHES.indexOf(before.desired))
      journal.violate('backwards', `${nameOf(after)} was wanted ${before.desired}, and then ${after.desired}`);
    if (before.nodeId !== undefined && before.nodeId !== after.nodeId)
      journal.violate('backwards', `${nameOf(after)} left its node`);
  }
}

/** An agent is told nothing that a crash of the manager could take back. */
export function checkDurable(message: ManagerMessage, stored: Stored, journal: Journal): void {
  if (message.type !== 'assignments') return;
  for (const { id, desired } of message.tasks) {
    const task = stored.tasks.get(id);
    if (!task?.nodeId || (task.desired !== desired && !isOver(task)))
      journal.violate('durable', `an agent was told that ${id} is wanted ${desired}, which is not on disk`);
  }
}

/** Something that a command sets, and how to read it back. */
export interface Setting {
  key: string;
  /** Undefined: the command makes it something that the simulator doesn't foresee. */
  value: string | undefined;
  read(stored: Stored): string;
}

/** What users were promised. A setting has its last acknowledged value, or that of a later command with no answer. */
export class Promises {
  private readonly candidates = new Map<string, { setting: Setting; isAcknowledged: boolean }[]>();

  /** Gives what to call with the answer. */
  asked(settings: Setting[]): (isAcknowledged: boolean) => void {
    const entries = settings.map((setting) => ({ setting, isAcknowledged: false }));
    for (const entry of entries)
      this.candidates.set(entry.setting.key, [...(this.candidates.get(entry.setting.key) ?? []), entry]);
    return (isAcknowledged) => {
      for (const entry of entries) {
        const all = this.candidates.get(entry.setting.key) ?? [];
        entry.isAcknowledged = isAcknowledged;
        if (isAcknowledged) all.splice(0, all.indexOf(entry));
        else all.splice(all.indexOf(entry), 1);
      }
    };
  }

  check(stored: Stored, journal: Journal): void {
    for (const [key, entries] of this.candidates) {
      const [first] = entries;
      if (!first?.isAcknowledged) continue;
      const found = first.setting.read(stored);
      if (!entries.some(({ setting: { value } }) => value === undefined || value === found))
        journal.violate('acknowledged', `${key} was acknowledged as ${first.setting.value}, and is ${found} on disk`);
    }
  }
}
