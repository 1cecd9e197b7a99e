// The shape and the phrases that all kinds of problem share.
import type { Incident } from '../state/notifications.ts';

export interface Problem extends Pick<Incident, 'kind' | 'subject' | 'facts'> {
  title: string;
  /** The cause, and then what to type next. */
  lines: string[];
  /** A lost node can't be its cause. */
  isOwn?: boolean;
}

/** The title of a recovery that needs no message. */
export const UNTOLD = '';

export const next = (command: string): string => `Next: ${command}`;

export const sentence = (text: string): string => `${text.charAt(0).toUpperCase()}${text.slice(1).replace(/\.$/, '')}.`;
