import type { ChildProcess } from 'node:child_process';
import { join } from 'node:path';
import { detach } from '../daemon.ts';
import { type Command, hasExited, terminate } from '../process.ts';
import type { Report } from './report.ts';

export interface Launch {
  command: Command;
  env: NodeJS.ProcessEnv;
}

/** A daemon that the suite starts and signals. Any end that the suite didn't cause is a finding. */
export class Victim {
  readonly name: string;
  private readonly launch: Launch;
  private readonly logFile: string;
  private readonly report: Report;
  private child: ChildProcess | undefined;

  constructor(name: string, launch: Launch, folder: string, report: Report) {
    this.name = name;
    this.launch = launch;
    this.logFile = join(folder, `${name}.log`);
    this.report = report;
  }

  start(): this {
    if (this.child && !hasExited(this.child)) return this;
    const child = detach(this.launch.command, this.logFile, { env: this.launch.env });
    this.child = child.on('exit', (code, signal) => {
      if (this.child === child) this.report.fail(`${this.name} ended by itself, with ${signal ?? code}`);
    });
    return this;
  }

  async kill(): Promise<void> {
    const { child } = this;
    this.child = undefined;
    if (child) await terminate(child, 'SIGKILL');
  }

  signal(signal: 'SIGSTOP' | 'SIGCONT'): void {
    this.child?.kill(signal);
  }
}
