import type Docker from 'dockerode';
import { imageName } from '../../../shared/model/writers.ts';
import type { InventoryRequest } from '../../../shared/protocol/volumes.ts';
import { originOf } from './container-origin.ts';
import type { Disk } from './disk.ts';

const MAX_PROJECTS = 1000;

interface Project {
  files: string[];
  /** Each one's image, by its name. */
  services: Map<string, string>;
  hasVolumes: boolean;
}

/** The engine lists an image by its id once its tag has moved on, and Compose names a build for its project. */
function runsAs(wanted: string | undefined, listed: string): boolean {
  if (wanted === undefined) return false;
  const [name, other] = [imageName(wanted), imageName(listed)];
  return (
    name === other || listed.startsWith('sha256:') || name.replace(/^.*[-_]/, '-') === other.replace(/^.*[-_]/, '-')
  );
}

/** The Compose projects whose containers this agent has seen since it started. After `docker compose down`, nothing else tells of them. */
export class ComposeProjects {
  private readonly disk: Disk;
  private readonly byName = new Map<string, Project>();

  constructor(disk: Disk) {
    this.disk = disk;
  }

  note(containers: Docker.ContainerInfo[]): void {
    for (const { Labels, Image, Mounts = [] } of containers) {
      const origin = originOf(Labels);
      if (origin?.madeBy !== 'Compose') continue;
      const { services = new Map<string, string>(), hasVolumes = false } = this.byName.get(origin.stack) ?? {};
      this.byName.delete(origin.stack);
      this.byName.set(origin.stack, {
        files: Labels['com.docker.compose.project.config_files']?.split(',') ?? [],
        services: services.set(origin.service, Image),
        hasVolumes: hasVolumes || Mounts.some(({ Name }) => Name),
      });
    }
    for (const name of [...this.byName.keys()].slice(0, -MAX_PROJECTS)) this.byName.delete(name);
  }

  /** Those that have the stack's name or its file, or have its services and a file that is gone, as after a rename. */
  async like({ name, file = '', images = {} }: NonNullable<InventoryRequest['stack']>): Promise<string[]> {
    const found: string[] = [];
    for (const [each, project] of [...this.byName]) {
      const [first] = project.files;
      const isAlike =
        project.hasVolumes && [...project.services].every(([service, image]) => runsAs(images[service], image));
      const isMoved = async (): Promise<boolean> => (await this.disk.look([first ?? '']))[0]?.kind === 'missing';
      if (each === name || project.files.includes(file) || (isAlike && first && (await isMoved()))) found.push(each);
    }
    return found;
  }
}
