import { resolve } from 'node:path';
import type { Credential } from '../shared/api/token.ts';
import type { ManagerApi } from '../shared/client/api.ts';
import { KeyedMutex } from '../shared/util/keyed-mutex.ts';
import { Cluster } from './client/cluster.ts';
import { type CredentialSource, chooseSource, defaultDataDir } from './client/credential.ts';
import { ProjectNames } from './client/project.ts';
import type { Output } from './output/output.ts';

export interface GlobalFlags {
  dataDir?: string | undefined;
  cluster?: string | undefined;
  json?: boolean;
}

/** What every command is given: the output, the data directory, and the cluster that the command line selects. */
export class Context {
  readonly output: Output;
  /** The credential is looked up at the first call, so commands that need no cluster work without one. */
  readonly cluster: Cluster = new Cluster(async () => (await this.source()).find(), {
    notice: (message) => this.output.warn([message]),
    learnt: (credential, managers) => {
      void this.saves.take('managers', async () => this.chosen?.remember(credential, managers));
    },
    changing: (credential) => this.nameCluster(credential),
  });
  readonly api: ManagerApi = this.cluster.api;
  readonly names: ProjectNames = new ProjectNames(this.api);
  dataDir: string = defaultDataDir(process.env, process.getuid?.());
  /** Set by a command that has to exit non-zero without an error, such as `exec` and `doctor`. */
  exitCode = 0;
  private selection: { cluster: string | undefined; isLocal: boolean } = { cluster: undefined, isLocal: false };
  private chosen: CredentialSource | undefined;
  private readonly saves = new KeyedMutex();
  private hasNamedCluster = false;

  constructor(output: Output) {
    this.output = output;
  }

  configure({ dataDir, cluster, json = false }: GlobalFlags, isAboutThisMachine: boolean = false): void {
    if (dataDir !== undefined) this.dataDir = resolve(dataDir);
    this.selection = { cluster, isLocal: isAboutThisMachine || dataDir !== undefined };
    this.output.json = json;
  }

  /** The source is chosen once, so that `berth cluster use` in another terminal can't redirect a running command. */
  async source(): Promise<CredentialSource> {
    this.chosen ??= await chooseSource({ ...this.selection, dataDir: this.dataDir }, process.env);
    return this.chosen;
  }

  /**
   * Prints a saved login's name before a command's first change, because neither the prompt nor the command shows it.
   */
  nameCluster({ managers }: Credential): void {
    if (this.chosen?.origin !== 'login' || this.hasNamedCluster) return;
    this.hasNamedCluster = true;
    this.output.printStderr(`Cluster: ${this.chosen.name} (${managers[0]})`);
  }

  async close(): Promise<void> {
    this.cluster.close();
    await this.saves.settled();
  }
}

/** The part of a Context that deploying and following need. `berth up` makes one for its own manager. */
export interface Session {
  api: ManagerApi;
  output: Output;
}
