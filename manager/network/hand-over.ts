import type { Assignment } from '../../shared/model/task.ts';
import type { Task } from '../state/records.ts';

export function withNetwork(assignment: Assignment, _task: Task): Assignment {
  return assignment;
}
