#!/bin/bash
# Usage: provision.sh manager|worker MANAGER_ADDRESS JOIN_KEY
# Makes a Debian 13 machine a node of the Vagrantfile's cluster, from the checkout in /vagrant. It can be run again.
set -euo pipefail
role=$1 manager=$2 key=$3
export DEBIAN_FRONTEND=noninteractive

install -D -m 600 "$key" /etc/berth/join-key
rm "$key"

apt-get -q update
apt-get -q -o DPkg::Lock::Timeout=300 install --yes --no-install-recommends \
  apparmor ca-certificates conntrack docker-cli docker.io iproute2 iptables nftables nodejs npm openssh-client rsync

rsync --archive --delete --chown root:root --exclude /dist --exclude /node_modules /vagrant/ /opt/berth/
sh /opt/berth/scripts/bootstrap.sh
cat >/usr/local/bin/berth <<'END'
#!/bin/sh
export BERTH_DATA_DIR="${BERTH_DATA_DIR:-/var/lib/berth}"
exec node /opt/berth/dist/cli/main.js "$@"
END
chmod 755 /usr/local/bin/berth

# libvirt brings the machines up side by side, so the manager may be minutes behind.
join_token() {
  for _ in $(seq 300); do
    ssh -nT -i /etc/berth/join-key -o BatchMode=yes -o ConnectTimeout=3 -o StrictHostKeyChecking=accept-new \
      "root@$manager" 2>/tmp/berth-join-error && return
    sleep 3
  done
  echo "no join token from $manager: $(cat /tmp/berth-join-error)" >&2
  return 1
}

install -m 600 /dev/null /etc/berth/environment
if [ "$role" = manager ]; then
  # Left to itself, the manager would also advertise the NAT address, which is the same on every machine.
  command="up --advertise $manager:7373"
  entry="restrict,command=\"/usr/local/bin/berth token agent\" $(ssh-keygen -y -f /etc/berth/join-key)"
  install -d -m 700 /root/.ssh
  grep -qsxF "$entry" /root/.ssh/authorized_keys || echo "$entry" >>/root/.ssh/authorized_keys
else
  command=agent
  token=$(join_token)
  echo "BERTH_JOIN=$token" >/etc/berth/environment
fi
rm /etc/berth/join-key

cat >/etc/systemd/system/berth.service <<END
[Unit]
Description=Berth $role
Wants=network-online.target docker.service
After=network-online.target docker.service

[Service]
EnvironmentFile=/etc/berth/environment
ExecStart=/usr/local/bin/berth $command
Restart=on-failure
RestartSec=2

[Install]
WantedBy=multi-user.target
END
systemctl daemon-reload
systemctl enable berth
systemctl restart berth
