# Every key that both Docker Compose and Berth hand to Docker 20.10. See ../compose.test.ts.
x-idle: &idle
  image: ${IMAGE}
  command: [sh, -c, 'trap "exit 0" TERM INT; sleep 86400 & wait']

services:
  process:
    extends: { file: base.yaml, service: base }
    entrypoint: [sh, -c]
    command: ['trap "exit 0" TERM INT; sleep 86400 & wait']
    container_name: given-name
    hostname: host
    domainname: example.test
    user: "1000:1001"
    group_add: [44, 20]
    working_dir: /tmp
    tty: true
    stdin_open: true
    init: ${HAS_INIT}
    env_file: app.env
    environment: [OWN=1, "FROM_DOTENV", "BRACES={{.Name}}", "PRICE=$$5"]
    label_file: app.labels
    labels: { own: "yes", empty: "" }
    stop_signal: SIGINT
    stop_grace_period: 3s
    restart: on-failure:2
    healthcheck: { test: "true", interval: 1s, timeout: 20s, retries: 4, start_period: 30s }
    logging: { driver: json-file, options: { max-size: 1m, max-file: "2" } }
    runtime: runc
    post_start:
      [
        {
          command: 'sh -c "echo $$WORD $$(id -u) $$PWD >/dev/shm/hook"',
          user: "7",
          working_dir: /www,
          environment: [WORD=ran],
        },
      ]

  network:
    <<: *idle
    dns: [10.77.0.1]
    dns_search: [a.test, b.test]
    dns_opt: [ndots:2]
    extra_hosts: { fixed: 10.77.0.1, gateway: host-gateway, six: "::1" }
    expose: [3000, 4000-4002/udp]
    ports: ["127.0.0.1:8081:81"]
    mac_address: 02:42:0a:00:00:07
    sysctls: { net.core.somaxconn: 512 }
    ipc: shareable
    links: ["process:linked"]
    external_links: ["elsewhere:far"]

  confined:
    <<: *idle
    network_mode: none
    read_only: true
    volumes:
      - { type: tmpfs, target: /scratch, tmpfs: { size: 1m, mode: 0700 } }
    cap_add: [CAP_NET_ADMIN]
    cap_drop: [CAP_MKNOD, CAP_CHOWN]
    security_opt: ["no-new-privileges:true", "seccomp=./seccomp.json", systempaths=unconfined]
    devices: ["/dev/null:/dev/nothing:r"]
    device_cgroup_rules: ["c 1:3 mr"]
    cgroup: private
    ulimits: { nproc: 500, nofile: { soft: 256, hard: 512 } }

  # Not every host lets such a container start, so it is only created.
  privileged:
    <<: *idle
    profiles: [created]
    network_mode: none
    privileged: true

  open:
    <<: *idle
    network_mode: host
    pid: host
    ipc: host
    uts: host
    userns_mode: host

  limited:
    <<: *idle
    network_mode: bridge
    mem_limit: 64m
    mem_reservation: 32m
    memswap_limit: 128m
    mem_swappiness: 10
    oom_kill_disable: true
    oom_score_adj: 200
    shm_size: 8m
    pids_limit: 50
    cpu_shares: 512
    cpu_period: 50000
    cpu_quota: 40000
    cpuset: "0"
    cgroup_parent: ${CGROUP}
    blkio_config:
      weight: 300
      device_read_bps: [{ path: "${DISK}", rate: 500mb }]
      device_write_bps: [{ path: "${DISK}", rate: 400mb }]
      device_read_iops: [{ path: "${DISK}", rate: 90000 }]
      device_write_iops: [{ path: "${DISK}", rate: 80000 }]

  stored:
    <<: *idle
    network_mode: none
    deploy:
      resources: { limits: { cpus: "0.5", memory: 64m, pids: 40 }, reservations: { memory: 16m } }
    tmpfs: [/run, "/work:exec,uid=1000,size=2m,mode=750"]
    volumes:
      - data:/data
      - /anonymous
      - /srv/made:/made:ro
      - /srv:/slave:rslave
      - { type: volume, source: data, target: /again, read_only: true, volume: { nocopy: true } }
      - { type: bind, source: /srv, target: /flat, bind: { recursive: disabled } }

  sidecar:
    <<: *idle
    network_mode: service:network
    ipc: service:network
    pid: service:limited
    volumes_from: [stored] # Compose drops a ":ro" here, and Berth does not

# The cluster network has its own tests, and its own ways to publish ports and answer names.
networks:
  default: { name: local, external: true }

volumes:
  data: { labels: [kind=data] }
