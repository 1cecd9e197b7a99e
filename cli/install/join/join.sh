#!/bin/sh
# Usage: echo TOKEN | sh berth-join.sh [FLAG…]
# Makes this machine a node of a Berth cluster. It installs what the machine lacks, fetches the program from the manager
# that the token names, and runs "berth install agent" with the flags. A second run keeps the node and its containers.
set -eu
umask 022
PATH=$PATH:/usr/local/bin:/usr/sbin:/sbin:/snap/bin
least_node=@LEAST_NODE@
# Where npm would put it, so that npm can replace or remove it.
program=/usr/local/lib/node_modules/berth-orchestrator

has() { command -v "$1" >/dev/null; }
fail() {
  printf 'error: %s\n' "$1" >&2
  exit 1
}

if [ "$(id -u)" != 0 ]; then
  has sudo || fail 'joining needs root, and this machine has no sudo; paste the line as root'
  exec sudo sh "$0" "$@"
fi

scratch=
clean_up() {
  [ -z "$scratch" ] || rm -rf "$scratch"
  [ "${0##*/}" != berth-join.sh ] || rm -f "$0"
}
trap clean_up EXIT
trap 'exit 130' INT TERM HUP

[ ! -t 0 ] || fail 'the token is read from a pipe: echo TOKEN | sh berth-join.sh'
token=$(cat)
[ -d /run/systemd/system ] || fail 'systemd is not running here. Install the package, and have your own supervisor run "berth agent"'

is_new_enough() { [ "$(printf '%s\n' "$least_node" "${1#v}" | sort -V | head -n 1)" = "$least_node" ]; }
has_node() { has node && is_new_enough "$(node --version)"; }
refuse_node() {
  fail "Berth needs Node $least_node or later, and $1.
Download the Linux archive of a current release from https://nodejs.org/en/download, unpack it with
  sudo tar -xf node-v*-linux-*.tar.xz -C /usr/local --strip-components=1
and paste the line again."
}
# The version that apt would install, or nothing.
candidate() { LC_ALL=C apt-cache policy "$1" | sed -n 's/^ *Candidate: \([0-9]*:\)\{0,1\}\([0-9].*\)/\2/p'; }
apt_get() { DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=300 "$@" </dev/null; }
apt_install() { apt_get install --yes --no-install-recommends --no-remove "$@" || fail "apt could not install $*"; }

tools=
for pair in dockerd:docker.io ip:iproute2 iptables:iptables nft:nftables conntrack:conntrack wg:wireguard-tools \
  keepalived:keepalived rsync:rsync; do
  has "${pair%:*}" || tools="$tools ${pair#*:}"
done
# Docker from snap has no dockerd on the path.
if [ -e /snap/bin/docker ]; then tools=${tools# docker.io}; fi
if ! has wireguard-go && [ ! -d /sys/module/wireguard ] && ! modprobe -qn wireguard 2>/dev/null; then
  tools="$tools wireguard-go"
fi
node=
has_node || node=' nodejs'

if [ -n "$node$tools" ]; then
  has apt-get || fail "this machine has no apt. Install its packages for$node$tools, and paste the line again"
  # A source that fails is no reason to stop, as long as the packages are found.
  apt_get -q update || true
  if [ -n "$node" ]; then
    offered=$(candidate nodejs)
    is_new_enough "${offered:-0}" || refuse_node "apt offers ${offered:-none}"
  fi
  # Docker can't do without what its package only recommends. Debian 13 ships the client apart.
  case $tools in *docker.io*)
    for package in apparmor ca-certificates docker-cli; do [ -z "$(candidate $package)" ] || tools="$tools $package"; done
    ;;
  esac
  echo "Installing with apt:$node$tools"
fi

if [ -n "$node" ]; then
  apt_install nodejs
  hash -r
  has_node || refuse_node "$(command -v node) is $(node --version)"
fi

mkdir -p "${program%/*}" /usr/local/bin
scratch=$(mktemp -d "${program%/*}/.berth-join-XXXXXX")
cat >"$scratch/download.mjs" <<'END_OF_DOWNLOAD'
@DOWNLOAD@
END_OF_DOWNLOAD
echo "$token" | node "$scratch/download.mjs" "$scratch/program"

# A wrong flag, or a machine that belongs to another cluster, is refused before Docker or Berth is installed.
echo "$token" | node -- "$scratch/program/dist/cli/main.js" install agent --check --join - "$@" >/dev/null
# shellcheck disable=SC2086
[ -z "$tools" ] || apt_install $tools

echo "Installing Berth from the manager, in $program"
[ ! -e $program ] || mv $program "$scratch/earlier"
mv "$scratch/program" $program
ln -sf ../lib/node_modules/berth-orchestrator/dist/cli/main.js /usr/local/bin/berth
echo "$token" | node -- $program/dist/cli/main.js install agent --join - "$@"
