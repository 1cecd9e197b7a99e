# For the Vagrantfile's cluster: constraints, a cap on replicas, and what a drain does to them. See docs/install.md.
name: placement

x-server: &server
  image: ${PLACEMENT_IMAGE:-busybox}
  environment:
    NODE: "{{.Node.Hostname}}"
  command:
    - sh
    - -c
    - |
      trap 'exit 0' TERM
      mkdir -p /www
      echo "Served on $$NODE." >/www/index.html
      httpd -f -p 80 -h /www &
      wait $$!

services:
  # Four replicas on the workers, and no more than two on any. So two workers can hold them all, but not a fifth.
  web:
    <<: *server
    ports:
      - "8080:80"
    deploy:
      replicas: 4
      placement:
        constraints: [node.role == worker]
        max_replicas_per_node: 2

  # Only worker1 and worker3 have the label.
  cache:
    <<: *server
    deploy:
      replicas: 2
      placement:
        constraints: [node.labels.disk == ssd]
