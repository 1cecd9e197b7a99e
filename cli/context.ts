import { resolve } from 'node:path';
import { Cluster } from './cluster.ts';
import { defaultDataDir, findCredential } from './credential.ts';
import type { Output } from './output/output.ts';

export interface GlobalFlags {
  dataDir?: string;
  json?: boolean;
}

/** What every command is given. */
export class Context {
  readonly output: Output;
  /** Looks for a credential at its first call, so that a command that needs no cluster needs no credential. */
  readonly cluster: Cluster = new Cluster(
    () => findCredential(this.dataDir, process.env),
    (message) => this.output.warn([message]),
  );
  dataDir: string = defaultDataDir(process.env, process.getuid?.());
  /** For a command that ends with another program's exit code. */
  exitCode = 0;

  constructor(output: Output) {
    this.output = output;
  }

  configure({ dataDir, json = false }: GlobalFlags): void {
    if (dataDir !== undefined) this.dataDir = resolve(dataDir);
    this.output.json = json;
  }
}
