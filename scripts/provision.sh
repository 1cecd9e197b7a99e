#!/bin/bash
# Usage: provision.sh manager|worker MANAGER_ADDRESS JOIN_KEY [LABEL=VALUE…]
#        provision.sh packages
# Makes a Debian 13 machine a node of the Vagrantfile's cluster. The manager installs the file that $PACKAGE names, or
# else packs the checkout in /vagrant, and a worker runs the manager's join command. It can be run again, and then
# upgrades Berth. The second form lists the Debian packages that it needs, for a box to have them already.
set -euo pipefail
packages=(apparmor ca-certificates conntrack docker-cli docker.io iproute2 iptables keepalived nftables nodejs npm
  openssh-client restic rsync wireguard-tools)
if [ "$1" = packages ]; then
  echo "${packages[@]}"
  exit
fi

role=$1 manager=$2 given_key=$3
shift 3
# An emulated machine needs more than the usual minute to start a daemon.
flags=(--timeout=5m "${@/#/--label=}")
home=/opt/berth
package=$home/berth.tgz

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
install -m 600 "$given_key" "$scratch/key"
rm "$given_key"

if [ "$role" = worker ]; then
  # libvirt brings the machines up side by side, so the manager may be minutes behind.
  until join=$(ssh -nT -i "$scratch/key" -o BatchMode=yes -o IdentitiesOnly=yes -o ConnectTimeout=20 \
    -o StrictHostKeyChecking=accept-new -o UserKnownHostsFile="$scratch/hosts" "root@$manager" 2>"$scratch/error"); do
    if ((SECONDS > ${MANAGER_WAIT:-1200})); then
      echo "no join command from $manager: $(cat "$scratch/error")" >&2
      exit 1
    fi
    sleep 5
  done
  cd "$scratch"
  eval "$join" '"${flags[@]}"'
  exit
fi

if ! type conntrack docker dockerd ip iptables keepalived nft node npm restic rsync ssh wg >/dev/null 2>&1; then
  export DEBIAN_FRONTEND=noninteractive
  apt-get -q update
  apt-get -q -o DPkg::Lock::Timeout=300 install --yes --no-install-recommends "${packages[@]}"
fi

mkdir -p $home
if [ -n "${PACKAGE-}" ]; then
  install -m 644 "$PACKAGE" $package
  rm "$PACKAGE"
else
  rsync --archive --delete --chown root:root --exclude /node_modules /vagrant/ $home/source/
  rm -rf $home/source/dist
  (cd $home/source && npm pack --loglevel warn --pack-destination "$scratch")
  mv "$scratch"/*.tgz $package
fi
npm install --global --prefix /usr/local --no-audit --no-fund $package
# Left to itself, the manager would also advertise the provider's own network, where the workers may not reach it.
berth install up --advertise "$manager" "${flags[@]}"

public_key=$(ssh-keygen -y -f "$scratch/key")
install -d -m 700 /root/.ssh
{
  grep -svF "$public_key" /root/.ssh/authorized_keys || true
  echo "restrict,command=\"/usr/local/bin/berth token agent --command --ttl 30m\" $public_key"
} >"$scratch/authorized_keys"
install -m 600 "$scratch/authorized_keys" /root/.ssh/
