import type { Finding } from '../../shared/protocol/doctor.ts';

/** The longest problem that a manager accepts. */
const MAX_PROBLEM_LENGTH = 2000;

/** The result of one check for `berth doctor`. The check has passed if there is no `problem`. */
export function finding(name: string, problem: string | false | undefined, remedy: string): Finding {
  return problem ? { name, problem: problem.slice(0, MAX_PROBLEM_LENGTH), remedy } : { name };
}
