# A web page that counts its visits in Redis. The two may run on any nodes: the page answers on port 8080 of every
# node, and finds its database as `db`. The database is on an internal network, so only the page can reach it.
name: counter

services:
  web:
    image: ${COUNTER_WEB_IMAGE:-busybox}
    command:
      - sh
      - -c
      - |
        trap 'exit 0' TERM
        mkdir -p /site/cgi-bin
        cat >/site/cgi-bin/index.cgi <<'END'
        #!/bin/sh
        visits=$$(printf 'INCR visits\r\nQUIT\r\n' | nc -w 2 db 6379 | tr -dc 0-9)
        printf 'Content-Type: text/plain\r\n\r\n'
        if [ -n "$$visits" ]; then echo "Visit $$visits, served by $$(hostname)."; else echo 'The database is away.'; fi
        END
        chmod +x /site/cgi-bin/index.cgi
        httpd -f -p 80 -h /site &
        wait $$!
    ports:
      - "8080:80"
    networks: [default, back]
    depends_on: [db]
    healthcheck:
      test: [CMD, pidof, httpd]
      interval: 2s
    deploy:
      replicas: 2
      update_config:
        order: start-first

  db:
    image: ${COUNTER_DB_IMAGE:-redis:7-alpine}
    command: [redis-server, --appendonly, "yes"]
    networks: [back]
    volumes:
      - data:/data

networks:
  back:
    internal: true

volumes:
  data:
