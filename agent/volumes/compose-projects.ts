import type Docker from 'dockerode';
import { originOf } from './container-origin.ts';

const MAX_PROJECTS = 1000;

/** The Compose projects whose containers this agent has seen since it started. After `docker compose down`, nothing else tells of them. */
export class ComposeProjects {
  /** By name: its Compose files. */
  private readonly files = new Map<string, string[]>();

  note(containers: Docker.ContainerInfo[]): void {
    for (const { Labels } of containers) {
      const origin = originOf(Labels);
      if (origin?.madeBy !== 'Compose') continue;
      this.files.delete(origin.stack);
      this.files.set(origin.stack, Labels['com.docker.compose.project.config_files']?.split(',') ?? []);
    }
    for (const name of [...this.files.keys()].slice(0, -MAX_PROJECTS)) this.files.delete(name);
  }

  /** Those that have the name, or were started from the file. */
  like(name: string, file: string | undefined): string[] {
    return [...this.files].flatMap(([each, files]) => (each === name || (file && files.includes(file)) ? each : []));
  }
}
