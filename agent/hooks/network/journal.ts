import { appendFile } from 'node:fs/promises';
import { z } from 'zod';
import { NetworkMessage } from '../../../shared/protocol/network.ts';
import type { SavedState } from '../../util/saved-state.ts';
import type { Update, View } from './view.ts';

export const JOURNAL_FILE = 'network.jsonl';
const MIN_REWRITE_LENGTH = 64 * 1024;

const Line = NetworkMessage.omit({ type: true, epoch: true, sequence: true }).extend({ address: z.ipv4().optional() });

function parse(line: string): z.infer<typeof Line> | undefined {
  try {
    return Line.parse(JSON.parse(line));
  } catch {
    return undefined;
  }
}

/**
 * Saves the view in network.jsonl, so that a restarted agent can restore the network without a manager. The first line
 * has the whole view, and each further line has a change. The file is rewritten once the changes outgrow the first
 * line.
 */
export class Journal {
  /** The node's own address. An agent that can't reach a manager has no other way to know it. */
  address: string | undefined;
  private readonly state: SavedState;
  private readonly view: View;
  private unsaved: string[] = [];
  /** How many more characters may be appended. If this is negative, the next save rewrites the file. */
  private roomLength = -1;
  private isDue = false;

  constructor(state: SavedState, view: View) {
    this.state = state;
    this.view = view;
  }

  /** Replays the file up to the first damaged line, which a power cut may have left. */
  async load(): Promise<void> {
    for (const text of (await this.state.read(JOURNAL_FILE))?.split('\n') ?? []) {
      const line = parse(text);
      if (!line) return;
      this.view.apply(line);
      this.address = line.address ?? this.address;
    }
  }

  note(change: Update): void {
    const line = `${JSON.stringify(change)}\n`;
    this.isDue = true;
    this.roomLength = change.full ? -1 : this.roomLength - line.length;
    if (this.roomLength >= 0) this.unsaved.push(line);
  }

  noteAddress(address: string): void {
    if (address === this.address) return;
    this.address = address;
    this.roomLength = -1;
    this.isDue ||= this.view.settings !== undefined;
  }

  /** Calls must not overlap. */
  async save(): Promise<void> {
    if (!this.isDue) return;
    const lines = this.unsaved.splice(0).join('');
    this.isDue = false;
    try {
      if (!this.view.settings) return await this.state.remove(JOURNAL_FILE);
      if (this.roomLength >= 0) return await appendFile(this.state.pathOf(JOURNAL_FILE), lines, { mode: 0o600 });
      const whole = `${JSON.stringify({ ...this.view.whole(), address: this.address })}\n`;
      this.roomLength = Math.max(whole.length, MIN_REWRITE_LENGTH);
      await this.state.write(JOURNAL_FILE, whole);
    } catch (error) {
      this.roomLength = -1;
      this.isDue = true;
      throw error;
    }
  }
}
