/** How to make an image of a real program that behaves like its official one. Every image has busybox too. */
export interface Recipe {
  packages: string[];
  /** Programs in the packages. Each keeps its path, and is linked from /usr/local/bin. */
  programs: string[];
  /** Files and folders in the packages, which keep their paths. */
  paths?: string[];
  /** Files in this folder, by their path in the image. */
  files?: Record<string, string>;
  /** The program's user, and the empty folders that it owns. */
  user?: { name: string; id: number; folders: string[] };
  /** As in an OCI image's configuration. */
  config: { Env?: string[]; [key: string]: unknown };
}

export const RELEASE = 'bookworm';

const POSTGRES = 'usr/lib/postgresql/15';
const PGDATA = '/var/lib/postgresql/data';
const ENTRYPOINT = 'usr/local/bin/docker-entrypoint.sh';

export const RECIPES = {
  postgres: {
    packages: ['postgresql-15'],
    programs: [
      ...['postgres', 'initdb', 'pg_ctl', 'createdb', 'psql', 'pg_dump', 'pg_dumpall', 'pg_restore', 'pg_isready'].map(
        (name) => `${POSTGRES}/bin/${name}`,
      ),
      `${POSTGRES}/bin/pgbench`,
      `${POSTGRES}/bin/pg_amcheck`,
      'usr/bin/locale',
    ],
    paths: [
      `${POSTGRES}/lib/plpgsql.so`,
      `${POSTGRES}/lib/amcheck.so`,
      `${POSTGRES}/lib/dict_snowball.so`,
      'usr/share/postgresql/15',
      'usr/share/zoneinfo/Etc',
      'usr/share/zoneinfo/UTC',
      'usr/lib/locale',
    ],
    files: { [ENTRYPOINT]: 'postgres.sh' },
    user: { name: 'postgres', id: 999, folders: [PGDATA, '/run/postgresql'] },
    config: {
      Env: [`PGDATA=${PGDATA}`, 'LANG=C.UTF-8'],
      Entrypoint: ['docker-entrypoint.sh'],
      Cmd: ['postgres'],
      Volumes: { [PGDATA]: {} },
      ExposedPorts: { '5432/tcp': {} },
      StopSignal: 'SIGINT',
    },
  },
  redis: {
    packages: ['redis-server'],
    programs: ['usr/bin/redis-server', 'usr/bin/redis-cli'],
    files: { [ENTRYPOINT]: 'redis.sh' },
    user: { name: 'redis', id: 999, folders: ['/data'] },
    config: {
      Entrypoint: ['docker-entrypoint.sh'],
      Cmd: ['redis-server'],
      WorkingDir: '/data',
      Volumes: { '/data': {} },
      ExposedPorts: { '6379/tcp': {} },
    },
  },
  nginx: {
    packages: ['nginx'],
    programs: ['usr/sbin/nginx'],
    paths: ['usr/share/nginx/html'],
    files: { 'etc/nginx/nginx.conf': 'nginx.conf', 'etc/nginx/conf.d/default.conf': 'nginx-default.conf' },
    user: { name: 'nginx', id: 101, folders: ['/var/lib/nginx', '/var/log/nginx'] },
    config: { Cmd: ['nginx', '-g', 'daemon off;'], ExposedPorts: { '80/tcp': {} }, StopSignal: 'SIGQUIT' },
  },
  dnsmasq: {
    packages: ['dnsmasq-base'],
    programs: ['usr/sbin/dnsmasq'],
    user: { name: 'nobody', id: 65534, folders: ['/var/lib/misc'] },
    config: { Cmd: ['dnsmasq', '--no-daemon'] },
  },
  sqlite: {
    packages: ['sqlite3'],
    programs: ['usr/bin/sqlite3'],
    config: { Cmd: ['sqlite3'] },
  },
} satisfies Record<string, Recipe>;

export type ImageName = keyof typeof RECIPES;

export const IMAGE_NAMES = Object.keys(RECIPES) as ImageName[];
