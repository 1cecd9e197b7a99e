import type Docker from 'dockerode';
import type { StockRequest } from '../../shared/volumes.ts';
import { originOf } from './container-origin.ts';
import type { Disk } from './disk.ts';

const MAX_PROJECTS = 1000;

interface Project {
  files: string[];
  services: Set<string>;
  hasVolumes: boolean;
}

/** The Compose projects whose containers this agent has seen since it started. After `docker compose down`, nothing else tells of them. */
export class ComposeProjects {
  private readonly disk: Disk;
  private readonly byName = new Map<string, Project>();

  constructor(disk: Disk) {
    this.disk = disk;
  }

  note(containers: Docker.ContainerInfo[]): void {
    for (const { Labels, Mounts = [] } of containers) {
      const origin = originOf(Labels);
      if (origin?.madeBy !== 'Compose') continue;
      const { services = new Set<string>(), hasVolumes = false } = this.byName.get(origin.stack) ?? {};
      this.byName.delete(origin.stack);
      this.byName.set(origin.stack, {
        files: Labels['com.docker.compose.project.config_files']?.split(',') ?? [],
        services: services.add(origin.service),
        hasVolumes: hasVolumes || Mounts.some(({ Name }) => Name),
      });
    }
    for (const name of [...this.byName.keys()].slice(0, -MAX_PROJECTS)) this.byName.delete(name);
  }

  /** Those that have the stack's name or its file, or have its services and a file that is gone, as after a rename. */
  async like({ name, file = '', services = [] }: NonNullable<StockRequest['stack']>): Promise<string[]> {
    const found: string[] = [];
    for (const [each, project] of [...this.byName]) {
      const [first] = project.files;
      const isAlike = project.hasVolumes && [...project.services].every((service) => services.includes(service));
      const isMoved = async (): Promise<boolean> => (await this.disk.look([first ?? '']))[0]?.kind === 'missing';
      if (each === name || project.files.includes(file) || (isAlike && first && (await isMoved()))) found.push(each);
    }
    return found;
  }
}
