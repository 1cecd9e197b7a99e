import { BOX_1, idle } from '../../../support/lab.ts';
import { pinnedTo } from '../../../support/stacks.ts';

/** Answers with its name and the client's address, and has a page of many packets. */
export function server(name, keys) {
  const who = `#!/bin/sh\nprintf 'Content-Type: text/plain\\r\\n\\r\\n%s' "${name} $$REMOTE_ADDR"`;
  const script =
    'mkdir /www/cgi-bin; printf %s "$$WHO" >/www/cgi-bin/who; chmod +x /www/cgi-bin/who; seq 20000 >/www/big';
  const command = idle(`${script}; httpd -p 0.0.0.0:80 -h /www`);
  return { image: BOX_1, command, environment: { WHO: who }, ...keys };
}

export const DEMO = {
  services: {
    web: server('web', {
      networks: ['front', 'back'],
      stop_grace_period: '1m',
      ports: ['8080:80', '8081:81/udp', '8082:81', '8083:80', '0.0.0.0:8084:80'],
      deploy: {
        mode: 'global',
        placement: { constraints: ['n3', 'twin', 'rival', 'afar'].map((name) => `node.name != ${name}`) },
      },
    }),
    db: server('db', { networks: ['back'], deploy: pinnedTo('n2') }),
    client: server('client', {
      networks: ['front'],
      ports: [{ target: 80, published: 8085, mode: 'host' }],
      deploy: pinnedTo('n1'),
    }),
    mixed: server('mixed', {
      networks: { front: {}, lan: { ipv4_address: '172.30.0.5' } },
      ports: ['53:53/udp'],
      deploy: pinnedTo('n3'),
    }),
    none: server('none', { networks: ['front'], deploy: { replicas: 0 } }),
  },
  networks: { front: {}, back: { internal: true }, lan: { ipam: { config: [{ subnet: '172.30.0.0/24' }] } } },
};

export const OTHER = { services: { db: server('other', { hostname: 'db', deploy: pinnedTo('n1') }) } };
