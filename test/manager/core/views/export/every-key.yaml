# Every key that Berth applies. See round-trip.test.ts.
name: demo
services:
  process:
    image: lab.test/app:1
    pull_policy: always
    platform: linux/arm64
    profiles: [on]
    entrypoint: [sh, -c]
    command: echo "a b" $$HOME
    container_name: given-name
    hostname: host
    domainname: example.test
    user: "1000:1001"
    group_add: [44, audio]
    working_dir: /tmp
    tty: true
    stdin_open: true
    init: false
    attach: false
    isolation: default
    annotations: { a: b }
    environment: [OWN=1, EMPTY=, "NODE={{.Node.Hostname}}"]
    labels: { own: "yes", empty: "" }
    stop_signal: SIGINT
    stop_grace_period: 1m30s
    restart: on-failure:2
    healthcheck: { test: "true", interval: 1s, timeout: 1500ms, retries: 0, start_period: 0s, start_interval: 2s }
    logging: { driver: json-file, options: { max-size: 1m, max-file: "2" } }
    runtime: runc
    post_start: [{ command: echo ran, user: "7", privileged: true, working_dir: /www, environment: [WORD=ran] }]
    pre_stop: [{ command: [sync] }]
    x-berth:
      auto_update: minor
      together: false
      snapshot:
        schedule: 30 2 * * *
        keep: { last: 1, hourly: 0, daily: 3, weekly: 4, monthly: 5, yearly: 6 }
        method: stop
        before: dump "$$HOME" > /www/dump
        exclude: [cache/, "*.tmp"]
        max_pause: 1m30s
        max_folder_size: 1500m
      standby: { every: 90s, failover: auto, max_lag: 1h, max_pause: 2500ms }

  network:
    image: app
    command: []
    entrypoint: []
    dns: [10.77.0.2, 10.77.0.1]
    dns_search: [b.test, a.test]
    dns_opt: [ndots:2]
    extra_hosts: { fixed: 10.77.0.1, gateway: host-gateway, six: "::1" }
    expose: [3000, 4000-4002/udp]
    ports:
      - 81
      - "22:22"
      - 127.0.0.1:8081:82
      - 127.0.0.1::83
      - "[::1]:8084:84/udp"
      - 9000-9005:85
      - { target: 86, published: 8086, mode: host }
      - { target: 87, published: 9100-9105, host_ip: 127.0.0.1, protocol: udp, mode: host }
    mac_address: 02:42:0a:00:00:07
    sysctls: { net.core.somaxconn: 512 }
    links: ["process:linked", "limited:twice"]
    external_links: ["elsewhere:far", plain]
    healthcheck: { disable: true }
    networks: { default, back: { aliases: [other] }, outside, named }
    x-berth: { snapshot: false, standby: true }

  addressed:
    image: app
    healthcheck: { test: [CMD, test, -e, /ready] }
    networks:
      default: { aliases: [twice] }
      lan:
        {
          ipv4_address: 192.0.2.9,
          ipv6_address: "fd00::9",
          mac_address: "02:42:0a:00:00:08",
          link_local_ips: [169.254.1.1],
        }
      fixed: { ipv4_address: 172.28.0.5 }

  confined:
    image: app
    pull_policy: never
    network_mode: none
    restart: "no"
    read_only: true
    privileged: true
    cap_add: [CAP_NET_ADMIN]
    cap_drop: [MKNOD, CHOWN]
    security_opt: ["no-new-privileges:true", "seccomp=./seccomp.json"]
    devices: ["/dev/null:/dev/nothing:r", /dev/zero, "/dev/full:/dev/full:w", "nvidia.com/gpu=0:1", vendor.test/class=a]
    device_cgroup_rules: ["c 1:3 mr"]
    cgroup: private
    storage_opt: { size: 1G }
    ulimits: { nproc: 500, nofile: { soft: 256, hard: 512 }, memlock: -1 }

  open:
    image: app
    network_mode: host
    pid: host
    ipc: host
    uts: host
    userns_mode: host
    gpus: all
    deploy: { mode: global }

  limited:
    image: app
    scale: 1
    cpus: 0.25
    mem_limit: 64m
    mem_reservation: 33554433
    memswap_limit: -1
    mem_swappiness: 0
    oom_kill_disable: true
    oom_score_adj: -200
    shm_size: 8m
    pids_limit: 50
    cpu_shares: 512
    cpu_period: 50000
    cpu_quota: 40000
    cpu_rt_period: 1s
    cpu_rt_runtime: 400
    cpuset: "0"
    cgroup_parent: /parent
    blkio_config:
      weight: 300
      weight_device: [{ path: /dev/sda, weight: 200 }]
      device_read_bps: [{ path: /dev/sda, rate: 500mb }]
      device_write_bps: [{ path: /dev/sda, rate: 400mb }]
      device_read_iops: [{ path: /dev/sda, rate: 90000 }]
      device_write_iops: [{ path: /dev/sda, rate: 80000 }]

  stored:
    image: app
    network_mode: elsewhere
    tmpfs: [/run, "/work:exec,uid=1000,size=2m,mode=750,ro", "/half:size=50%"]
    volumes:
      - data:/data
      - v:/letter
      - ray:/extension
      - /anonymous
      - /srv/made:/made:ro,Z
      - /srv:/slave:rslave
      - outside:/outside:ro,nocopy
      - nfs:/nfs
      - offered:/offered
      - plugged:/plugged
      - slotted:/slotted
      - { type: volume, source: data, target: /again, volume: { subpath: a/b }, x-berth: { multi_writer: true } }
      - { type: volume, target: /labelled, read_only: true, volume: { labels: { a: b } } }
      - { type: bind, source: /srv, target: /flat, bind: { recursive: disabled, create_host_path: false } }
      - { type: bind, source: "/srv/a:b", target: /colon, bind: {} }
      - { type: bind, source: /srv/there, target: /there, x-berth: { sticky: false } }
      - { type: tmpfs, target: /scratch, tmpfs: { size: 1m, mode: 0700 } }
      - { type: tmpfs, target: "/a:b", tmpfs: { size: 1m, mode: 0700 } }
    x-berth: { on_disconnect: replace }

  granted:
    image: app
    volumes:
      - ./conf:/conf:ro
      - { type: bind, source: ., target: /project, read_only: true, x-berth: { sticky: true } }
    secrets: [from_file, from_variable, shared, { source: from_file, target: again, uid: "7", gid: "8", mode: 0400 }]
    configs: [from_file, { source: inline, target: /etc/inline, mode: 0 }, from_variable]

  sidecar:
    image: app
    network_mode: service:network
    ipc: service:network
    pid: service:limited
    volumes_from: ["stored:ro", "container:outsider"]

  by-container:
    image: app
    network_mode: container:given-name
    pid: container:given-name
    volumes_from: ["container:given-name:ro"]

  placed:
    image: app@sha256:1111111111111111111111111111111111111111111111111111111111111111
    depends_on:
      process: { condition: service_healthy, restart: true }
      migrate: { condition: service_completed_successfully }
      debug: { condition: service_started, required: false }
    deploy:
      replicas: 3
      labels: { team: shop }
      endpoint_mode: dnsrr
      restart_policy: { condition: any, delay: 0s, max_attempts: 4, window: 2h }
      update_config:
        {
          parallelism: 0,
          delay: 10s,
          failure_action: rollback,
          monitor: 1m,
          max_failure_ratio: 0.25,
          order: start-first,
        }
      rollback_config: { parallelism: 2 }
      placement:
        constraints: [node.labels.disk == ssd]
        preferences: [{ spread: node.labels.zone }, { spread: node.labels.rack }]
        max_replicas_per_node: 2
      resources:
        limits: { cpus: "0.5", memory: 1g, pids: 40 }
        reservations:
          cpus: 0.001
          memory: 16m
          generic_resources: [{ discrete_resource_spec: { kind: licence, value: 2 } }]
          devices:
            - { driver: nvidia, capabilities: [gpu, utility], device_ids: ["0", "1"], options: { a: b } }
            - { driver: acme, capabilities: [tpu], count: 2 }
    x-berth:
      platforms: [linux/amd64]
      distinct_hosts: service
      distinct_property: [{ key: node.labels.rack, limit: 2, scope: stack }, { key: node.labels.zone }]
      near: [limited]
      away_from: [confined, debug]
      strategy: binpack
      priority: 0
      sticky: false
      devices: [{ name: nvidia/gpu, count: 2, constraints: [device.attr.memory >= 16GiB], memory: 4g }, { name: fpga }]

  migrate: { image: app }
  once: { image: app, deploy: { mode: replicated-job, replicas: 2 } }
  nightly: { image: app, x-berth: { schedule: 0 3 * * *, timezone: Europe/Berlin, overlap: replace } }
  everywhere: { image: app, deploy: { mode: global }, x-berth: { schedule: "@daily" } }
  debug: { image: app, profiles: [debug] }

networks:
  back: { internal: true }
  outside: { external: true }
  named: { name: another-name }
  fixed: { ipam: { config: [{ subnet: 172.28.0.0/24 }] } }
  lan:
    driver: macvlan
    driver_opts: { parent: eth0 }
    labels: { a: b }
    enable_ipv6: true
    ipam:
      driver: default
      options: { a: b }
      config:
        - { subnet: 192.0.2.0/24, ip_range: 192.0.2.0/28, gateway: 192.0.2.1, aux_addresses: { nas: 192.0.2.2 } }
        - { subnet: "fd00::/64" }

volumes:
  data: { labels: [kind=data], x-berth: { sticky: false } }
  v:
  ray: { name: demo_x-ray }
  outside: { external: true, name: theirs }
  nfs: { driver: local, driver_opts: { type: nfs, o: addr=nas.test, device: ":/data" } }
  offered: { x-berth: { host_volume: media } }
  slotted: { name: "slot-{{.Task.Slot}}" }
  plugged:
    x-berth:
      csi:
        {
          plugin: nfs.csi.test,
          volume_id: "nas#a/b",
          access_mode: multi-node-multi-writer,
          fs_type: ext4,
          mount_flags: [noatime],
          context: { a: b },
        }

secrets:
  from_file: { file: ./secret.txt }
  from_variable: { environment: WORD }
  shared: { external: true, name: theirs }

configs:
  from_file: { file: ./conf/a.txt }
  from_variable: { environment: WORD }
  inline: { content: "name={{.Service.Name}}", template_driver: golang }
