#!/bin/bash
# Usage: provision.sh manager|worker MANAGER_ADDRESS JOIN_KEY [LABEL=VALUE…]
# Makes a Debian 13 machine a node of the Vagrantfile's cluster. The manager packs the checkout in /vagrant, and the
# workers get that package from it. It can be run again, and then upgrades Berth.
set -euo pipefail
role=$1 manager=$2 given_key=$3
shift 3
labels=("${@/#/--label=}")
home=/opt/berth
package=$home/berth.tgz

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
install -m 600 "$given_key" "$scratch/key"
rm "$given_key"
mkdir -p $home

if ! type conntrack docker dockerd ip iptables keepalived nft node npm restic rsync ssh wg >/dev/null 2>&1; then
  export DEBIAN_FRONTEND=noninteractive
  apt-get -q update
  apt-get -q -o DPkg::Lock::Timeout=300 install --yes --no-install-recommends \
    apparmor ca-certificates conntrack docker-cli docker.io iproute2 iptables keepalived nftables nodejs npm \
    openssh-client restic rsync wireguard-tools
fi

install_package() {
  npm install --global --prefix /usr/local --no-audit --no-fund $package
}

# libvirt brings the machines up side by side, so the manager may be minutes behind.
ask_manager() {
  local deadline=$((SECONDS + 1200))
  until ssh -nT -i "$scratch/key" -o BatchMode=yes -o IdentitiesOnly=yes -o ConnectTimeout=3 \
    -o StrictHostKeyChecking=accept-new -o UserKnownHostsFile="$scratch/hosts" \
    "root@$manager" "$1" >"$scratch/$1" 2>"$scratch/error"; do
    if ((SECONDS > deadline)); then
      echo "no $1 from $manager: $(cat "$scratch/error")" >&2
      return 1
    fi
    sleep 3
  done
}

if [ "$role" = worker ]; then
  ask_manager package
  mv "$scratch/package" $package
  install_package
  ask_manager token
  berth install agent --join - "${labels[@]}" <"$scratch/token"
  exit
fi

rsync --archive --delete --chown root:root --exclude /node_modules /vagrant/ $home/source/
rm -rf $home/source/dist
(cd $home/source && npm pack --loglevel warn --pack-destination "$scratch")
mv "$scratch"/*.tgz $package
install_package
# Left to itself, the manager would also advertise the provider's own network, where the workers may not reach it.
berth install up --advertise "$manager" "${labels[@]}"

cat >$home/hand-out <<END
#!/bin/sh
case \$SSH_ORIGINAL_COMMAND in
package) exec cat $package ;;
token) exec /usr/local/bin/berth token agent --ttl 10m ;;
*) exit 2 ;;
esac
END
chmod 755 $home/hand-out
entry="restrict,command=\"$home/hand-out\" $(ssh-keygen -y -f "$scratch/key")"
install -d -m 700 /root/.ssh
grep -qsxF "$entry" /root/.ssh/authorized_keys || echo "$entry" >>/root/.ssh/authorized_keys
