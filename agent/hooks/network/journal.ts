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

/** The view on disk: a line with all of it, then a line for each change, until those outweigh the first. */
export class Journal {
  /** The node's own, which an agent that reaches no manager has no other way to know. */
  address: string | undefined;
  private readonly state: SavedState;
  private readonly view: View;
  private unsaved: string[] = [];
  /** How much more may be appended. Below zero, the file is written anew. */
  private roomLength = -1;
  private isDue = false;

  constructor(state: SavedState, view: View) {
    this.state = state;
    this.view = view;
  }

  /** Takes the lines up to the first that a power cut has damaged. */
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

  /** One call at a time. */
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
