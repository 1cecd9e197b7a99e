import { passwordsOf } from '../../shared/model/reasons.ts';
import type { ContainerSpec } from '../../shared/model/spec.ts';
import { hider } from '../../shared/util/text.ts';

/**
 * Hides passwords in a task's reason, which any read token can see. An engine or plugin that can't mount a share quotes
 * the share's options. The two patterns cover volumes that no spec describes. The agent hides environment values
 * itself.
 */
export function withoutPasswords(reason: string, container: ContainerSpec): string {
  return hider(passwordsOf(container))(reason)
    .replace(/((?:pass(?:word|wd)?2?|secret|token)=)[^\s,]*[^\s,:]/gi, '$1***')
    .replace(/(\/\/[^\s/:@]+:)[^\s/@]+@/g, '$1***@');
}
