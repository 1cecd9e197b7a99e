import type Docker from 'dockerode';
import { imageName } from '../../../shared/model/writers.ts';
import type { InventoryRequest } from '../../../shared/protocol/volumes.ts';
import { originOf } from './containers.ts';
import type { Disk } from './disk.ts';

const MAX_PROJECTS = 1000;

interface Project {
  files: string[];
  /** Each service's image, by the service's name. */
  services: Map<string, string>;
  hasVolumes: boolean;
}

/**
 * Whether a listed image may be the wanted one. The engine lists an image by its id once its tag has moved, and Compose
 * names a built image after its project, so both of those match too.
 */
function runsAs(wanted: string | undefined, listed: string): boolean {
  if (wanted === undefined) return false;
  const [name, other] = [imageName(wanted), imageName(listed)];
  return (
    name === other || listed.startsWith('sha256:') || name.replace(/^.*[-_]/, '-') === other.replace(/^.*[-_]/, '-')
  );
}

/**
 * Remembers the Compose projects whose containers this agent has seen since it started. After `docker compose down`,
 * nothing else shows that they were here.
 */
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

  /**
   * The projects that may be this stack: those with its name or its file, and those with its services whose own file is
   * gone, as after their folder was renamed.
   */
  async similarTo({ name, file = '', images = {} }: NonNullable<InventoryRequest['stack']>): Promise<string[]> {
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
