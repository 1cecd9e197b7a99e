import type { ServiceView } from '../../shared/api/schemas.ts';
import { NotDialled, Unreachable } from '../../shared/client/dial.ts';
import { messageOf, Refusal } from '../../shared/util/errors.ts';
import { hasCode } from '../../shared/util/fs.ts';
import type { Report } from './report.ts';

export const VERSION_LABEL = 'chaos.version';

/** A stack's services by their full names. With none, the stack is not there. */
export type Shape = Record<string, { version: string; replicas: number }>;

export interface Change {
  /** As the story has it. */
  name: string;
  send(): Promise<unknown>;
  /** Undefined if the manager has to answer that there is no such thing. */
  apply(before: Shape): Shape | undefined;
}

export type Outcome = 'acknowledged' | 'refused' | 'unanswered';

export function shapeOf(stack: string, services: ServiceView[]): Shape {
  const own = services.filter((service) => service.stack === stack);
  return Object.fromEntries(
    own.map(({ name, labels, desired }) => [name, { version: labels[VERSION_LABEL] ?? '', replicas: desired }]),
  );
}

function textOf(shape: Shape): string {
  const services = Object.entries(shape).map(([name, { version, replicas }]) => `${name}@${version}×${replicas}`);
  return services.sort().join(' ') || 'nothing';
}

function outcomeOf(error: unknown): Outcome | 'not-found' | undefined {
  if (error instanceof NotDialled) return 'refused';
  if (error instanceof Unreachable || hasCode(error, 'ECONNRESET', 'ABORT_ERR')) return 'unanswered';
  if (!(error instanceof Refusal)) return undefined;
  if (error.code === 'unavailable') return error.message.includes('may or may not') ? 'unanswered' : 'refused';
  return error.code === 'not-found' ? 'not-found' : undefined;
}

/**
 * What one stack may be, given the answers that its one client has had. An acknowledged change has counted, a refused one
 * has not, and an unanswered one has counted whole or not at all.
 */
export class Ledger {
  readonly stack: string;
  private readonly report: Report;
  private possible: Shape[] = [{}];

  constructor(stack: string, report: Report) {
    this.stack = stack;
    this.report = report;
  }

  async make({ name, send, apply }: Change): Promise<Outcome> {
    const { stack, report, possible } = this;
    const [outcome, words] = await send().then(
      () => ['acknowledged', ''] as const,
      (error: unknown) => [outcomeOf(error), messageOf(error)] as const,
    );
    report.note(`${stack}: ${name}: ${outcome} ${words}`);
    const changed = possible.map(apply).filter((shape) => shape !== undefined);
    if (outcome === 'acknowledged') this.possible = changed;
    if (outcome === 'not-found') this.possible = possible.filter((shape) => !apply(shape));
    if (outcome === 'unanswered') this.possible = [...possible, ...changed];
    this.possible = [...new Map(this.possible.map((shape) => [textOf(shape), shape])).values()];
    if (outcome === undefined || this.possible.length === 0)
      report.fail(
        `${stack}: "${name}" can't be answered with "${words || outcome}" when it has ${this.tell(possible)}`,
      );
    const told = outcome === 'acknowledged' || outcome === 'unanswered' ? outcome : 'refused';
    report.count(`changes ${told}`);
    if (/disk .* is full/.test(words)) report.count('changes refused for a full disk');
    return told;
  }

  /** What is wrong with the manager's list of services. */
  compare(services: ServiceView[]): string[] {
    const found = shapeOf(this.stack, services);
    if (this.possible.some((shape) => textOf(shape) === textOf(found))) return [];
    return [`${this.stack} has ${this.tell([found])}, where its answers allow only ${this.tell(this.possible)}`];
  }

  /** Once no change can be under way, what is there has to stay. Gives whether an unanswered change had counted. */
  conclude(services: ServiceView[]): boolean {
    const [before = {}] = this.possible;
    const found = shapeOf(this.stack, services);
    this.possible = [found];
    return textOf(found) !== textOf(before);
  }

  private tell(shapes: Shape[]): string {
    return shapes.map((shape) => `[${textOf(shape).slice(0, 2000)}]`).join(' or ');
  }
}
