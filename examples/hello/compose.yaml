# Two small web servers, each on a host port that Docker chooses. `berth ps` shows the ports.
name: hello

services:
  web:
    image: ${HELLO_IMAGE:-busybox}
    command:
      - sh
      - -c
      - |
        trap 'exit 0' TERM
        mkdir -p /www
        echo "Hello from Berth. This is container $$(hostname)." >/www/index.html
        httpd -f -v -p 80 -h /www &
        wait $$!
    ports:
      - "80"
    deploy:
      replicas: 2
      resources:
        reservations:
          memory: 16M
