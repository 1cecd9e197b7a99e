import { resolve } from 'node:path';
import type { Credential } from '../shared/api/token.ts';
import { Cluster } from './client/cluster.ts';
import { chooseSource, defaultDataDir, type Source } from './client/credential.ts';
import type { Output } from './output/output.ts';

export interface GlobalFlags {
  dataDir?: string | undefined;
  cluster?: string | undefined;
  json?: boolean;
}

/** What every command is given. */
export class Context {
  readonly output: Output;
  /** Looks for a credential at its first call, so that a command that needs no cluster needs no credential. */
  readonly cluster: Cluster = new Cluster(async () => (await this.source()).find(), {
    notice: (message) => this.output.warn([message]),
    learnt: (credential, managers) => {
      this.saving = this.saving.then(() => this.chosen?.remember(credential, managers));
    },
    changing: (credential) => this.nameCluster(credential),
  });
  dataDir: string = defaultDataDir(process.env, process.getuid?.());
  /** For a command that ends with another program's exit code. */
  exitCode = 0;
  private wishes: { cluster: string | undefined; isLocal: boolean } = { cluster: undefined, isLocal: false };
  private chosen: Source | undefined;
  private saving: Promise<void> = Promise.resolve();
  private hasNamedCluster = false;

  constructor(output: Output) {
    this.output = output;
  }

  configure({ dataDir, cluster, json = false }: GlobalFlags, isAboutThisMachine: boolean = false): void {
    if (dataDir !== undefined) this.dataDir = resolve(dataDir);
    this.wishes = { cluster, isLocal: isAboutThisMachine || dataDir !== undefined };
    this.output.json = json;
  }

  /** Chosen once: `berth cluster use` in another terminal must not turn a running command to another cluster. */
  async source(): Promise<Source> {
    this.chosen ??= await chooseSource({ ...this.wishes, dataDir: this.dataDir }, process.env);
    return this.chosen;
  }

  /** A saved login shows neither in the command line nor in the shell, so a command that changes something names it. */
  nameCluster({ managers }: Credential): void {
    if (this.chosen?.origin !== 'login' || this.hasNamedCluster) return;
    this.hasNamedCluster = true;
    this.output.complain(`Cluster: ${this.chosen.name} (${managers[0]})`);
  }

  async close(): Promise<void> {
    this.cluster.close();
    await this.saving;
  }
}

export interface Session {
  cluster: Pick<Cluster, 'call' | 'lines' | 'send'>;
  output: Output;
}
