// What Compose files count on, as questions to the running projects of projects.ts. runner.ts has the shell functions.

export interface Habit {
  name: string;
  /** `PROJECT/SERVICE`, whose container is asked. With `host of` or `outside` in front, its host or another machine is. */
  where: string;
  /** A shell command. `$HOST` is the address of that container's host. */
  question: string;
  /** What it prints under Docker Compose, with its lines joined by spaces. */
  answer: string;
  /** What it prints under Berth instead, and what users gain by that, in the words of docs/moving.md. */
  difference?: { answer: string; gain: string } | undefined;
}

function habit(name: string, where: string, question: string, answer: string, difference?: Habit['difference']): Habit {
  return { name, where, question, answer, difference };
}

const NAMES = [
  habit("a service's name", 'shop/app', 'get db', 'db'),
  habit(
    'a name with capitals and an underscore, in either case',
    'shop/app',
    'get Mail_Queue; get mail_queue',
    'queue queue',
  ),
  habit('a name with a final dot', 'shop/app', 'get db.', 'db'),
  habit('container_name', 'shop/app', 'get storefront', 'web'),
  habit("a container's default name", 'shop/app', 'get shop-db-1', 'db'),
  habit(
    'each replica by its name',
    'shop/app',
    'for n in 1 2; do resolve shop-worker-$n; done | grep -v none | sort -u | wc -l',
    '2',
  ),
  habit('a name with its network after it', 'shop/app', 'get db.shop_back; get storefront.shop_back', 'db web'),
  habit("a peer's hostname", 'shop/app', 'get pg', 'db'),
  habit("a peer's default hostname, its short id", 'shop/app', 'get $(get Mail_Queue/hostname)', 'queue'),
  habit('aliases, one of them a domain name', 'shop/visitor', 'get www; get shop.example.test', 'web web'),
  habit('an alias holds only on its network', 'shop/app', 'get web; resolve www', 'web none'),
  habit('an alias in links', 'shop/app', 'get database', 'db'),
  habit('dns_search completes an alias', 'shop/visitor', 'get shop', 'web'),
  habit('extra_hosts', 'shop/app', 'resolve printer', '10.77.0.1'),
  habit('hostname and domainname', 'shop/db', 'hostname; hostname -f', 'pg pg.lan.test'),
  habit('its own hostname is its own address', 'shop/Mail_Queue', 'is_own $(hostname -i)', 'yes'),
  habit("its service's name is its own address", 'shop/Mail_Queue', 'is_own $(resolve Mail_Queue)', 'yes'),
  habit("a program listens on its service's name", 'shop/Mail_Queue', 'get db:81', 'db'),
  habit('a container calls itself by its names', 'shop/web', 'get web; get storefront; get www', 'web web web'),
  habit('a name on no shared network is unknown', 'shop/visitor', 'get web; resolve db', 'web none'),
  habit(
    'a known name has no IPv6 address, and is not denied',
    'shop/app',
    'nslookup -type=AAAA db. | grep -c NXDOMAIN',
    '0',
  ),
  habit("Docker's resolver at 127.0.0.11, as in nginx.conf", 'shop/app', 'get $(lookup db. 127.0.0.11)', 'db'),
  habit("a peer's address leads back to a name of it", 'shop/app', 'get $(reverse $(get db/address))', 'db'),
  habit('a service with its own dns still finds its peers', 'edge/proxy', 'get both', 'both'),
  habit('two projects have a service of one name', 'edge/proxy', 'get db', 'edge-db'),
  habit(
    "another project's service on an external network",
    'edge/proxy',
    'get app; get shop-app-1; resolve web',
    'app app none',
  ),
  habit("a sidecar has its owner's names", 'shop/torrent', 'get db; get 127.0.0.1', 'db vpn'),
  habit('the default bridge has no names', 'edge/legacy', 'resolve proxy', 'none'),
  habit("a peer's name is its container's address", 'shop/app', 'same $(resolve db) $(get db/address)', 'yes', {
    answer: 'no',
    gain: 'a program that looks a name up once, as nginx does, still reaches the service after an update',
  }),
  habit("a name gives each replica's address", 'shop/app', 'lookup worker. | wc -l', '2', {
    answer: '1',
    gain: 'connections are balanced over the healthy replicas, also for a client that takes the first address',
  }),
];

const CONNECTIONS = [
  habit('a port that is neither published nor exposed', 'shop/web', 'get app', 'app'),
  habit('a closed port refuses at once', 'shop/app', 'timeout 5 wget -O- http://db:9 2>&1 | grep -c refused', '1'),
  habit('a wait-for loop with nc', 'shop/app', 'nc -w3 db 80 </dev/null && echo open', 'open'),
  habit('ping by name', 'shop/app', 'ping -c1 -W3 db >/dev/null && echo answered', 'answered'),
  habit("a port on a peer's loopback is closed", 'shop/app', 'get db; get db:82', 'db none'),
  habit(
    'no way to an address on another network',
    'edge/proxy',
    'get $HOST:8082; get $(get $HOST:8082/address)',
    'torrent none',
  ),
  habit("a peer sees the caller's own address", 'shop/app', 'is_own $(get db/cgi-bin/peer)', 'yes'),
  habit("a replica sees the caller's own address", 'shop/app', 'is_own $(get worker/cgi-bin/peer)', 'yes'),
  habit('a container that calls itself sees its own address', 'shop/app', 'is_own $(get app/cgi-bin/peer)', 'yes'),
  habit("a sidecar's port is on its owner's name", 'shop/app', 'get vpn:82', 'torrent'),
  habit('a way out to the LAN', 'shop/db', 'get 10.77.0.1:5000/v2/', '{}'),
  habit('an internal network has peers, and no way out', 'shop/vault', 'get app; get 10.77.0.1:5000/v2/', 'app none'),
  habit('multicast reaches a peer', 'shop/Mail_Queue', 'get $(answering 224.0.0.1)', 'db'),
  habit('broadcast reaches a peer', 'shop/Mail_Queue', 'get $(answering 255.255.255.255)', 'db'),
  habit('multicast stays within its network', 'shop/visitor', 'get web; answering 224.0.0.1', 'web none'),
  habit('mac_address', 'shop/visitor', 'cat /sys/class/net/eth0/address; get web', '02:42:0a:00:00:09 web'),
  habit(
    'a fixed address, and the name that has it',
    'edge/both',
    'get 172.29.2.53; resolve fixed',
    'fixed 172.29.2.53',
  ),
  habit('a network with fixed addresses beside another', 'edge/both', 'get proxy; get fixed', 'proxy fixed'),
  habit(
    'a caller on such a network is in its subnet',
    'edge/both',
    'get fixed/cgi-bin/peer | cut -d. -f1-3',
    '172.29.2',
  ),
  habit('a subnet with no fixed address in it', 'shop/visitor', 'hostname -i | grep -c ^172.29.1', '1', {
    answer: '0',
    gain: 'the network reaches across nodes',
  }),
  habit('an interface for each network', 'shop/web', 'ls /sys/class/net | grep -c eth', '2', {
    answer: '1',
    gain: 'a proxy or a peer never picks an address that it has no way to',
  }),
];

const PORTS = [
  habit('a published port', 'outside shop/web', 'get $HOST:8080', 'web'),
  habit('a range of ports', 'outside shop/web', 'get $HOST:8090', 'web'),
  habit("the server sees the client's address", 'outside shop/web', 'get $HOST:8080/cgi-bin/peer', '10.77.0.1'),
  habit(
    "a published port on the host's loopback",
    'host of shop/web',
    'get 127.0.0.1:8080; get 127.0.0.1:8081',
    'web web',
  ),
  habit('a loopback port is closed to others', 'outside shop/web', 'get $HOST:8080; get $HOST:8081', 'web none'),
  habit("a sidecar's port, published by its owner", 'outside shop/vpn', 'get $HOST:8082', 'torrent'),
  habit(
    'ports of a fixed address and of the default bridge',
    'outside edge/fixed',
    'get $HOST:8083; get $HOST:8084',
    'fixed legacy',
  ),
  habit("its own published port, by the host's address", 'shop/web', 'get $HOST:8080', 'web'),
  habit('a published port through host.docker.internal', 'shop/app', 'get host.docker.internal:8080', 'web'),
  habit('a host-network service through host.docker.internal', 'shop/app', 'get host.docker.internal:8123', 'home'),
  habit(
    'a host-network service through the gateway',
    'shop/app',
    "get $(ip route | awk '/default/ { print $3 }'):8123",
    'home',
  ),
  habit('a host-network service calls a loopback port', 'shop/home', 'get 127.0.0.1:8081', 'web'),
  habit("the host calls a container's address", 'shop/home', 'get $(get 127.0.0.1:8080/address)', 'web'),
  habit('a port that a plain container publishes', 'shop/app', 'get $HOST:8099', '1'),
  habit('a port that a service on the default bridge publishes', 'edge/proxy', 'get $HOST:8084', 'legacy'),
  habit('the default bridge calls a published port', 'edge/legacy', 'get $HOST:8080', 'web'),
];

const FILES = [
  habit("a file of the project's folder", 'shop/app', 'cat /etc/site.conf', 'listen 80'),
  habit('a secret and a config', 'shop/app', 'cat /run/secrets/token /etc/motd', 'hunter2 welcome'),
  habit('two services share a volume', 'shop/app', 'cat /uploads/mail', 'sent'),
  habit(
    "a tool finds a peer by Compose's labels",
    'host of shop/app',
    'docker exec $(container shop db) hostname',
    'pg',
  ),
  habit('docker exec by container_name', 'host of shop/app', 'docker exec storefront cat /tmp/www/index.html', 'web'),
];

const HEALTH = [
  habit("a check calls the service's own name", 'host of checks/api', 'health checks api', 'healthy'),
  habit(
    'two services check each other',
    'host of checks/left',
    'health checks left; health checks right',
    'healthy healthy',
  ),
  habit('a start outlasts its check', 'checks/slow', 'ls /tmp/ok; wc -l </starts', '/tmp/ok 1'),
  habit('and turns healthy', 'host of checks/slow', 'health checks slow', 'healthy'),
  habit('a check that never passes is shown', 'host of checks/never', 'health checks never', 'unhealthy'),
  habit('and its container runs on', 'checks/never', 'wc -l </starts', '1'),
  habit('and has its name', 'checks/api', 'get never', 'never'),
  habit('and its published port', 'outside checks/never', 'get $HOST:8085', 'never'),
  habit(
    'a migration runs once, after its database and before the app',
    'checks/app',
    'cat /tmp/found /shared/migrated',
    'db db',
  ),
  habit('an optional dependency that is unhealthy holds nothing up', 'checks/optional', 'echo started', 'started'),
  habit('a dependency that is unhealthy before it is healthy', 'late/app', 'echo started', 'not running', {
    answer: 'started',
    gain: 'a slow first start needs no second deploy',
  }),
  habit('restart: on-failure ends at the first success', 'notes/db', 'wc -l </data/flaky', '3'),
  habit('a container is healthy before it falls ill', 'host of notes/sick', 'health notes sick', 'healthy'),
];

export const AFTER_START = [...NAMES, ...CONNECTIONS, ...PORTS, ...FILES, ...HEALTH];

/** `db`, `unset` and `once` have exited, and the check of `sick` has begun to fail. */
export const AFTER_EXIT = [
  habit(
    "a restart keeps the container's files and volumes",
    'notes/db',
    'wc -l </starts; cat /data/mark /anonymous/mark',
    '2 kept kept',
  ),
  habit('a restart empties a tmpfs', 'notes/db', 'ls /scratch | wc -l', '0'),
  habit('its name and port work after a restart', 'notes/client', 'get db; get $HOST:8086', 'db db'),
  habit('a dependent is not restarted with it', 'notes/client', 'wc -l </starts', '1'),
  habit('restart: "no"', 'notes/once', 'wc -l </starts', 'not running'),
  habit('no restart key', 'notes/unset', 'wc -l </starts', 'not running', {
    answer: '2',
    gain: 'a service comes back after a crash or a reboot',
  }),
  habit('post_start after a restart', 'notes/db', 'wc -l </hooks', '1', {
    answer: '2',
    gain: 'what a hook sets up is there after a crash too',
  }),
  habit("a sidecar after its owner's restart", 'notes/sidecar', 'get 127.0.0.1', 'none', {
    answer: 'db',
    gain: 'it is not left without a network',
  }),
  habit('a container that was healthy and no longer is', 'notes/sick', 'wc -l </starts', '1', {
    answer: '2',
    gain: 'a program that hangs recovers without a watchdog',
  }),
];

/** The file has a new environment for `db`, and has lost the service `dropped`. */
export const AFTER_UPDATE = [
  habit('an update makes a new container', 'notes/db', 'echo $RELEASE; wc -l </starts', '2 1'),
  habit('an update keeps named and anonymous volumes', 'notes/db', 'cat /data/mark /anonymous/mark', 'kept kept'),
  habit('an unchanged service runs on, and reaches the new one', 'notes/client', 'wc -l </starts; get db', '1 db'),
  habit('depends_on with restart: true', 'notes/follower', 'wc -l </data/follower', '2'),
  habit("a sidecar follows its owner's update", 'notes/sidecar', 'get 127.0.0.1', 'db'),
  habit('a service that left the file', 'notes/dropped', 'echo running', 'running', {
    answer: 'not running',
    gain: 'what runs is what the file says',
  }),
];

/** After `docker compose down` and `up`, or `berth rm` and `deploy`. */
export const AFTER_REMOVAL = [
  habit('a named volume outlasts its project', 'notes/db', 'cat /data/mark', 'kept'),
  habit('pre_stop ran before the removal', 'notes/db', 'tail -n1 /data/stopped', '2'),
  habit('an anonymous volume that was written to', 'notes/db', 'ls /anonymous | wc -l', '0', {
    answer: '1',
    gain: 'a database with no `volumes:` keeps its data',
  }),
];

export const HABITS = [...AFTER_START, ...AFTER_EXIT, ...AFTER_UPDATE, ...AFTER_REMOVAL];
