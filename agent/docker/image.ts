import { withTag } from '../../shared/model/image-reference.ts';
import type { Assignment } from '../../shared/model/task.ts';

export function imageOf(task: Assignment): string {
  return withTag(task.container.image);
}

/** The key under which tasks share a pull: the same image, for the same platform, from the same source. */
export function imageKeyOf(task: Assignment): string {
  const { platform, imageSource: { shipped, pullPolicy } = {} } = task.container;
  const key = platform ? `${imageOf(task)} for ${platform}` : imageOf(task);
  if (shipped) return `${key} (${shipped.map(({ id }) => id.slice(7, 19)).join(', ')}) from the manager`;
  return pullPolicy ? `${key} (pull_policy: ${pullPolicy})` : key;
}
