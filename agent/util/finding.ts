import type { Finding } from '../../shared/protocol/doctor.ts';

/** As much as a manager takes. */
const MAX_PROBLEM_LENGTH = 2000;

export function finding(name: string, problem: string | false | undefined, remedy: string): Finding {
  return problem ? { name, problem: problem.slice(0, MAX_PROBLEM_LENGTH), remedy } : { name };
}
