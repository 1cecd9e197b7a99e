// This is apart from restore.ts so that the CLI can use it without loading zod.
import type { MovedVolume } from './restore.ts';

/** Says which copy of a volume that was moved after the backup is used, and what the user can do about it. */
export function describeMoved(moved: MovedVolume): string {
  const { volume, newer, others, isFollowed, unheardStandby } = moved;
  const where = others.join(' and ');
  const choose = (node: string): string => `"berth volume move ${volume} ${node} --use-original"`;
  if (isFollowed) return `${volume}: the newer copy on ${newer} is used, and the older one on ${where} is kept`;
  if (moved.isStandbyTooOld)
    return `${volume}: its standby on ${unheardStandby} may have taken over since, and the agent there is too old to say. Upgrade that agent before you confirm, or its services wait until ${choose(where)} chooses the copy on ${where}`;
  if (unheardStandby)
    return `${volume}: its standby on ${unheardStandby} has not answered, and may have taken over since. Its services wait until ${unheardStandby} is back with a newer copy, or until ${choose(where)} chooses the copy on ${where}`;
  if (newer !== null)
    return `${volume}: the newer copy is on ${newer}, which has to join again. Its services wait for that, or until ${choose(where)} chooses the older one on ${where}`;
  if (others.length === 1)
    return `${volume}: the copy on ${where} was given up. Its services wait until ${choose(where)} goes back to it`;
  return `${volume}: it can't be told which of the copies on ${where} is newer. All are kept, and its services wait until ${choose('NODE')} chooses one`;
}
