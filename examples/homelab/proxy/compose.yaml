# Routes to the containers that have Traefik's labels, on the network `proxy`.
services:
  traefik:
    image: ${TRAEFIK_IMAGE:-traefik:v3}
    command:
      - --providers.docker.exposedbydefault=false
      - --providers.docker.network=proxy
      - --entrypoints.web.address=:80
      - --global.checknewversion=false
      - --global.sendanonymoususage=false
    ports:
      - "80:80"
    volumes:
      - /var/run/docker.sock:/var/run/docker.sock:ro
    networks: [proxy]
    restart: unless-stopped

networks:
  proxy:
    name: proxy
