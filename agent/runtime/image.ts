import type { Assignment } from '../../shared/model/task.ts';

/** Asked for an image with no tag, an engine would pull every tag that it has. */
export function imageOf(task: Assignment): string {
  const { image } = task.container;
  return /[:@][^/]*$/.test(image) ? image : `${image}:latest`;
}

/** Tasks wait for the same image only if they want it for the same platform. */
export function imageKeyOf(task: Assignment): string {
  const { platform } = task.container;
  return platform ? `${imageOf(task)} for ${platform}` : imageOf(task);
}
