import { setTimeout as sleep } from 'node:timers/promises';
import type { z } from 'zod';
import { InputError, messageOf } from '../../shared/util/errors.ts';
import { readSmallFile } from '../util/host-files.ts';
import { type AgentConfig, Bytes, Cpus } from './schema.ts';

/**
 * A changed file must stay the same for this long before it is used. Editors empty a file before writing it, and the
 * first half of a valid file is often valid too.
 */
const SETTLE_MS = 250;

export interface ConfigOptions {
  /** The path of the agent's config file. */
  config?: string | undefined;
  /** The flags as the user typed them. They override the file. */
  reservedMemory?: string | undefined;
  reservedCpus?: string | undefined;
}

function readFlag(flag: string, schema: z.ZodType<number>, text: string | undefined): number | undefined {
  const parsed = schema.optional().safeParse(text);
  if (parsed.success) return parsed.data;
  throw new InputError(`${flag}: can't read "${text}": ${parsed.error.issues[0]?.message}`);
}

/** The agent's config: the last valid contents of its config file, overridden by the command-line flags. */
export class ConfigFile {
  current: AgentConfig;
  /** Why the file can't be used as it is now. */
  fault: string | undefined;
  private readonly path: string | undefined;
  private readonly flags: AgentConfig['reserved'] & object;
  /** The text that `current` was read from. */
  private text: string | undefined;
  private isReading = false;

  private constructor({ config, reservedMemory, reservedCpus }: ConfigOptions) {
    this.path = config;
    this.flags = {
      memory: readFlag('--reserved-memory', Bytes, reservedMemory),
      cpus: readFlag('--reserved-cpus', Cpus, reservedCpus),
    };
    this.current = { reserved: this.flags };
  }

  /** Throws InputError if the file or a flag is invalid. */
  static async open(options: ConfigOptions): Promise<ConfigFile> {
    const file = new ConfigFile(options);
    if (file.path !== undefined) await file.take(file.path, await read(file.path));
    return file;
  }

  /** Reads the file again, and returns whether the config changed. An invalid edit is ignored, with one warning. */
  async reload(warn: (message: string) => void): Promise<boolean> {
    if (this.path === undefined || this.isReading) return false;
    this.isReading = true;
    try {
      const text = await read(this.path);
      if (text === this.text) {
        this.fault = undefined;
        return false;
      }
      await sleep(SETTLE_MS);
      if (text !== (await read(this.path))) return false;
      await this.take(this.path, text);
      this.fault = undefined;
      return true;
    } catch (error) {
      if (this.fault !== messageOf(error))
        warn(`the config file can't be used, so the last good config stays in force: ${messageOf(error)}`);
      this.fault = messageOf(error);
      return false;
    } finally {
      this.isReading = false;
    }
  }

  private async take(path: string, text: string): Promise<void> {
    const { parseConfig } = await import('./parse.ts');
    const config = parseConfig(path, text);
    this.text = text;
    const { memory = config.reserved?.memory, cpus = config.reserved?.cpus } = this.flags;
    this.current = { ...config, reserved: { memory, cpus } };
  }
}

function read(path: string): Promise<string> {
  return readSmallFile(path).catch((error: unknown) => {
    throw new InputError(`can't read ${path}: ${messageOf(error)}`);
  });
}
