// The Compose projects that ../behaviour.test.ts runs. Each service is there for some of the habits in habits.ts.

import { BOX_1, idle } from '../../support/lab.ts';

/** Answers `/` with its name, `/hostname` and `/address` with its own, and `/cgi-bin/peer` with the caller's address. */
function serving(name: string, port = 80): string {
  return [
    'mkdir -p /tmp/www/cgi-bin',
    'cd /tmp/www',
    `echo ${name} >index.html`,
    'hostname >hostname',
    "hostname -i | cut -d' ' -f1 >address",
    `printf '#!/bin/sh\\necho; echo $$REMOTE_ADDR' >cgi-bin/peer`,
    'chmod +x cgi-bin/peer',
    `httpd -p 0.0.0.0:${port}`,
  ].join('; ');
}

function box(script: string, keys = {}) {
  return { image: BOX_1, command: idle(script), restart: 'unless-stopped', ...keys };
}

function server(name: string, keys = {}) {
  return box(serving(name), keys);
}

/** Without `patient`, one failed check makes it unhealthy. */
function check(test: string, { patient = false } = {}) {
  return { healthcheck: { test, interval: '2s', timeout: '10s', retries: patient ? 100 : 1 } };
}

/** Busybox's httpd takes no name to listen on. */
const ADDRESS_OF_DB = "$$(ping -c1 -W1 db | sed -n '1s/.*(\\(.*\\)).*/\\1/p')";

/** Each start leaves a line in the container's own file system. */
const COUNT = 'echo >>/starts';

/** Names, networks and ports. */
const shop = {
  services: {
    web: server('web', {
      container_name: 'storefront',
      networks: { front: { aliases: ['www', 'shop.example.test'] }, back: {} },
      ports: ['8080:80', '127.0.0.1:8081:80', '8090-8091:80-81'],
    }),
    db: box(`${serving('db')}; httpd -p 127.0.0.1:82; httpd -p ${ADDRESS_OF_DB}:81`, {
      hostname: 'pg',
      domainname: 'lan.test',
      networks: ['back'],
      sysctls: { 'net.ipv4.icmp_echo_ignore_broadcasts': 0 },
    }),
    app: server('app', {
      networks: ['back', 'proxy', 'private'],
      links: ['db:database'],
      extra_hosts: ['host.docker.internal:host-gateway', 'printer:10.77.0.1'],
      volumes: ['./site.conf:/etc/site.conf:ro', 'uploads:/uploads'],
      secrets: ['token'],
      configs: [{ source: 'motd', target: '/etc/motd' }],
    }),
    visitor: server('visitor', { networks: ['front'], dns_search: ['example.test'], mac_address: '02:42:0a:00:00:09' }),
    Mail_Queue: box(`echo sent >/uploads/mail; ${serving('queue')}`, {
      networks: ['back'],
      volumes: ['uploads:/uploads'],
    }),
    worker: server('worker', { networks: ['back'], deploy: { replicas: 2 } }),
    vault: server('vault', { networks: ['private'] }),
    vpn: server('vpn', { networks: ['back'], ports: ['8082:82'] }),
    torrent: box(serving('torrent', 82), { network_mode: 'service:vpn' }),
    home: box(serving('home', 8123), { network_mode: 'host' }),
  },
  networks: {
    front: { ipam: { config: [{ subnet: '172.29.1.0/24' }] } },
    back: {},
    private: { internal: true },
    proxy: { external: true },
  },
  volumes: { uploads: {} },
  secrets: { token: { file: './token.txt' } },
  configs: { motd: { content: 'welcome' } },
};

/** A second project, on a network that it shares with the first, and with fixed addresses. */
const edge = {
  services: {
    proxy: server('proxy', { networks: ['proxy', 'default'], dns: ['10.77.0.1'] }),
    db: server('edge-db'),
    fixed: server('fixed', { networks: { static: { ipv4_address: '172.29.2.53' } }, ports: ['8083:80'] }),
    both: server('both', { networks: ['static', 'default'] }),
    legacy: server('legacy', { network_mode: 'bridge', ports: ['8084:80'] }),
  },
  networks: { proxy: { external: true }, static: { ipam: { config: [{ subnet: '172.29.2.0/24' }] } } },
};

/** Health checks and the order of starts. */
const checks = {
  services: {
    api: server('api', check('wget -qO- http://api/')),
    left: server('left', check('wget -qO- http://right/')),
    right: server('right', check('wget -qO- http://left/')),
    slow: box(`${COUNT}; sleep 8; touch /tmp/ok`, check('test -e /tmp/ok')),
    never: box(`${COUNT}; ${serving('never')}`, { ...check('false'), ports: ['8085:80'] }),
    db: box(`sleep 2; ${serving('db')}`, check('wget -qO- http://127.0.0.1/', { patient: true })),
    migrate: {
      image: BOX_1,
      command: ['sh', '-c', 'wget -qO- http://db/ >>/shared/migrated'],
      volumes: ['shared:/shared'],
      depends_on: { db: { condition: 'service_healthy' } },
    },
    app: box('cp /shared/migrated /tmp/found', {
      volumes: ['shared:/shared'],
      depends_on: { migrate: { condition: 'service_completed_successfully' } },
    }),
    optional: box('true', { depends_on: { never: { condition: 'service_healthy', required: false } } }),
  },
  volumes: { shared: {} },
};

/** By itself, since `docker compose up` gives up on it. */
const late = {
  services: {
    db: box('sleep 8; touch /tmp/ok', check('test -e /tmp/ok')),
    app: box('true', { depends_on: { db: { condition: 'service_healthy' } } }),
  },
};

/** What is restarted, updated and removed. */
export function notes(release: 1 | 2) {
  const environment = { RELEASE: release };
  return {
    services: {
      db: box(`${COUNT}; ${serving('db')}`, {
        environment,
        volumes: ['data:/data', '/anonymous'],
        tmpfs: ['/scratch'],
        ports: ['8086:80'],
        post_start: [{ command: ['sh', '-c', 'echo >>/hooks'] }],
        pre_stop: [{ command: ['sh', '-c', 'echo $$RELEASE >>/data/stopped'] }],
      }),
      client: box(COUNT, { depends_on: ['db'] }),
      follower: box('echo >>/data/follower', {
        volumes: ['data:/data'],
        depends_on: { db: { condition: 'service_started', restart: true } },
      }),
      sidecar: box('true', { network_mode: 'service:db' }),
      sick: box(`${COUNT}; rm -f /tmp/sick`, check('test ! -e /tmp/sick')),
      unset: { image: BOX_1, command: idle(COUNT) },
      once: box(COUNT, { restart: 'no' }),
      flaky: {
        image: BOX_1,
        command: ['sh', '-c', 'echo >>/data/flaky; [ $$(wc -l </data/flaky) -ge 3 ]'],
        restart: 'on-failure',
        volumes: ['data:/data'],
      },
      ...(release === 1 && { dropped: box('true') }),
    },
    volumes: { data: {} },
  };
}

export const PROJECTS = { shop, edge, checks, late, notes: notes(1) };

/** What lies beside each Compose file. */
export const FILES = { 'site.conf': 'listen 80\n', 'token.txt': 'hunter2\n' };
