# A page that counts its visits in Redis, and a worker that writes them to PostgreSQL.
x-client: &client
  image: ${POSTGRES_IMAGE:-postgres:17-alpine}
  init: true
  environment:
    PGHOST: db
    PGUSER: postgres
    PGPASSWORD: ${DB_PASSWORD:?choose a password for the database}

services:
  web:
    image: ${BUSYBOX_IMAGE:-busybox}
    init: true
    command:
      - sh
      - -c
      - |
        mkdir -p /site/cgi-bin
        cat >/site/cgi-bin/index.cgi <<'END'
        #!/bin/sh
        visit=$$(printf 'INCR visits\r\nQUIT\r\n' | nc -w 2 cache 6379 | tr -dc 0-9)
        printf 'Content-Type: text/plain\r\n\r\nVisit %s\n' "$$visit"
        END
        chmod +x /site/cgi-bin/index.cgi
        exec httpd -f -p 80 -h /site
    healthcheck:
      test: [CMD, pidof, httpd]
      interval: 2s
    labels:
      traefik.enable: "true"
      traefik.http.routers.visits.rule: Host(`visits.home.arpa`)
      traefik.http.services.visits.loadbalancer.server.port: "80"
    networks: [default, proxy]
    depends_on: [cache]
    restart: unless-stopped

  worker:
    <<: *client
    entrypoint:
      - sh
      - -c
      - |
        while sleep 2; do
          count=$$(printf 'GET visits\r\nQUIT\r\n' | nc -w 2 cache 6379 | grep '^[0-9]' | tr -dc 0-9)
          psql -qc "INSERT INTO visits SELECT generate_series(1, $${count:-0}) ON CONFLICT DO NOTHING"
        done
    depends_on:
      migrate: { condition: service_completed_successfully }
    restart: unless-stopped

  migrate:
    <<: *client
    entrypoint: [psql, -c, "CREATE TABLE IF NOT EXISTS visits (n integer PRIMARY KEY, at timestamptz DEFAULT now())"]
    depends_on:
      db: { condition: service_healthy }

  db:
    image: ${POSTGRES_IMAGE:-postgres:17-alpine}
    environment:
      POSTGRES_PASSWORD: ${DB_PASSWORD:?choose a password for the database}
    volumes:
      - db:/var/lib/postgresql/data
    healthcheck:
      test: pg_isready -h db
      interval: 2s
    restart: unless-stopped

  cache:
    image: ${REDIS_IMAGE:-redis:7-alpine}
    command: [redis-server, --appendonly, "yes"]
    volumes:
      - cache:/data
    restart: unless-stopped

networks:
  proxy:
    external: true

volumes:
  db:
  cache:
