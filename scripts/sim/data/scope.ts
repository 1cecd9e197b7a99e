import type { Service } from '../../../manager/core/state/records.ts';
import type { Journal } from '../journal.ts';
import type { Commit } from '../stored.ts';

/** Whether a command was asked to make this change. `before` is left out for a new service, and `after` for a removed one. */
export type Remit = (name: string, before: Service | undefined, after: Service | undefined) => boolean;

interface Pending {
  remit: Remit;
  /** A service that has changed, which no other command could account for. */
  changed?: string;
}

const settingsOf = (service: Service | undefined): string =>
  `${service?.spec.id} ${service?.mode} ${service?.replicas}`;

/** "A command changes only what it was asked to": each change to a service on disk is within a command that is under way. */
export class Scope {
  private readonly journal: Journal;
  private readonly pending = new Set<Pending>();

  constructor(journal: Journal) {
    this.journal = journal;
  }

  /** Gives what to call with the answer. */
  asked(remit: Remit): (isRefused: boolean) => void {
    const command: Pending = { remit };
    this.pending.add(command);
    return (isRefused) => {
      this.pending.delete(command);
      if (isRefused && command.changed)
        this.journal.violate('overreach', `a refused command changed ${command.changed}`);
    };
  }

  managerStarted(): void {
    this.pending.clear();
  }

  committed({ services }: Commit): void {
    for (const { before, after } of services) {
      const name = (before ?? after)?.name;
      if (!name || settingsOf(before) === settingsOf(after)) continue;
      const [command, other] = [...this.pending].filter(({ remit }) => remit(name, before, after));
      if (!command)
        this.journal.violate('overreach', `${name} was ${after ? 'changed' : 'removed'}, which nobody asked for`);
      else if (!other) command.changed = name;
    }
  }
}
