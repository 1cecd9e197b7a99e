import { openSync, readFileSync } from 'node:fs';
import { copyFile, mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { ROOT } from '../../checkout.ts';
import { pushImage, referenceOf } from '../../lab/images/push.ts';
import { BOX_1, HUB, type Lab } from '../../lab/lab.ts';
import { output } from '../../process.ts';
import { History } from './history.ts';

export const STACK = 'copies';
export const IMAGES = ['postgres', 'sqlite'] as const;
const PROGRAMS = join(ROOT, 'scripts/chaos/copies/programs');
const STANDBY = { every: '10s', failover: 'auto' };

interface Program {
  name: string;
  image: string;
  /** Mount points, by the name of a volume in the Compose file or the path of a folder. */
  mounts: Record<string, string>;
  /** Files in programs/ that it needs, besides its script. */
  files: string[];
}

const POSTGRES_MOUNTS = { tables: '/var/lib/postgresql/data', wal: '/wal' };
const ALL: Program[] = [
  { name: 'postgres', image: referenceOf('postgres'), mounts: POSTGRES_MOUNTS, files: ['pgbench.sql'] },
  { name: 'sqlite', image: referenceOf('sqlite'), mounts: { '/srv/sqlite': '/data' }, files: [] },
  { name: 'mmap', image: BOX_1, mounts: { ring: '/data' }, files: ['mmap-ring.c'] },
];

export const isFolder = (data: string): boolean => data.startsWith('/');

/** One of the three programs, as a service. */
export class Service {
  readonly program: Program;
  readonly name: string;
  /** Mount points, by a volume's full name or a folder's path. */
  readonly mounts: Map<string, string>;
  /** Has the program and its history. Every host sees the same folder, also when it is cut off. */
  readonly folder: string;
  private readonly parsed = new History();
  private fd: number | undefined;
  private partLine = '';

  constructor(lab: Lab, program: Program) {
    this.program = program;
    this.name = `${STACK}_${program.name}`;
    this.folder = lab.path(HUB, 'suite', program.name);
    const mounts = Object.entries(program.mounts);
    this.mounts = new Map(mounts.map(([data, target]) => [isFolder(data) ? data : `${STACK}_${data}`, target]));
  }

  get data(): string[] {
    return [...this.mounts.keys()];
  }

  /** With all that has been written by now. */
  get history(): History {
    this.fd ??= openSync(join(this.folder, 'history'), 'a+');
    const lines = (this.partLine + readFileSync(this.fd, 'utf8')).split('\n');
    this.partLine = lines.pop() ?? '';
    for (const line of lines) this.parsed.read(line);
    return this.parsed;
  }

  async install(): Promise<void> {
    const { folder, program } = this;
    await mkdir(folder, { recursive: true });
    await copyFile(join(PROGRAMS, `${program.name}.sh`), join(folder, 'program.sh'));
    for (const file of ['run.sh', 'lock-input.c', ...program.files]) {
      const [source, target] = [join(PROGRAMS, file), join(folder, file.replace(/\.c$/, ''))];
      await (file.endsWith('.c')
        ? output(['musl-gcc', '-static', '-O2', '-o', target, source])
        : copyFile(source, target));
    }
  }
}

/** Installs the programs and their images, and writes their Compose file. */
export async function prepareServices(lab: Lab): Promise<{ services: Service[]; file: string }> {
  for (const image of IMAGES) await pushImage(lab, image);
  const services = ALL.map((program) => new Service(lab, program));
  for (const service of services) await service.install();
  const definitionOf = ({ program, folder }: Service): object => ({
    image: program.image,
    entrypoint: ['sh', '/suite/run.sh'],
    volumes: [
      ...Object.entries(program.mounts).map((mount) => mount.join(':')),
      { type: 'bind', source: folder, target: '/suite', 'x-berth': { sticky: false } },
    ],
    'x-berth': { standby: STANDBY },
  });
  const volumes = ALL.flatMap(({ mounts }) => Object.keys(mounts)).filter((data) => !isFolder(data));
  const compose = {
    name: STACK,
    services: Object.fromEntries(services.map((service) => [service.program.name, definitionOf(service)])),
    volumes: Object.fromEntries(volumes.map((name) => [name, {}])),
  };
  await mkdir(lab.path(HUB, 'project'));
  const file = lab.path(HUB, 'project', 'compose.yaml');
  await writeFile(file, JSON.stringify(compose, null, 2));
  return { services, file };
}
