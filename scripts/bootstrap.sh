#!/bin/sh
# Usage: bootstrap.sh [SCRIPT [ARGUMENT…]]
# Installs the dependencies and builds, each only if it is out of date, and then runs dist/scripts/SCRIPT.js.
set -eu
cd "$(dirname "$0")/.."

installed=node_modules/.package-lock.json
if [ ! -e $installed ] || [ -n "$(find package-lock.json -newer $installed)" ]; then
  # `npm pack` and `npm install --global` get here too, and hand their own settings down.
  npm ci --no-global --no-dry-run --include=dev --no-audit --no-fund >&2
fi

built=dist/.built
if [ ! -e $built ] || [ -n "$(find agent cli manager scripts shared tsconfig.json $installed -newer $built)" ]; then
  # The stamp is from before the build, so that a file saved meanwhile is built the next time.
  mkdir -p dist
  touch $built.new
  npm run --no-global --silent build >&2
  mv $built.new $built
fi

[ $# -gt 0 ] || exit 0
script=$1
shift
# Debian keeps dockerd and iptables in folders that are not on every user's PATH.
PATH=$PATH:/usr/sbin:/sbin exec node "dist/scripts/$script.js" "$@"
