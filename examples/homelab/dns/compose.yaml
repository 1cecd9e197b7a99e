# Answers for every name under home.arpa.
services:
  dnsmasq:
    image: ${DNSMASQ_IMAGE:-dockurr/dnsmasq}
    entrypoint: [dnsmasq, --no-daemon, --conf-file=/dev/null]
    command:
      - --local=/home.arpa/
      - --address=/home.arpa/${LAB_ADDRESS:-192.168.1.10}
    init: true
    ports:
      - "53:53/udp"
      - "53:53/tcp"
    restart: unless-stopped
