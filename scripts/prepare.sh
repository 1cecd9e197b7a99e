#!/bin/sh
# npm's `prepare`: builds for `npm pack` and for an install from a git URL.
set -eu

# Whoever runs `npm ci` builds next, and bootstrap.sh is one of them.
[ "${npm_command-}" != ci ] || exit 0
sh scripts/bootstrap.sh

# dockerode goes into the package, without the two native parts that its SSH client can do without. They would be
# this machine's, and in a package that bundles anything, npm takes an optional part that it can't compile for an error.
rm -rf node_modules/cpu-features node_modules/ssh2/lib/protocol/crypto/build

# To fetch the tools of a git clone, npm runs a second npm in it, which inherits --global, and so puts a link to the
# clone where the package belongs. The first would unpack through that link, and then delete the clone. It calls this
# script last, just before it unpacks. It unpacks no other package meanwhile only because this one bundles a dependency.
case $PWD in */_cacache/tmp/git-clone*) ;; *) exit 0 ;; esac
[ -z "${_PACOTE_NO_PREPARE_-}" ] || exit 0
place=${npm_config_global_prefix-}/lib/node_modules/$npm_package_name
if [ -L "$place" ] && [ "$(cd "$place" && pwd -P)" = "$(pwd -P)" ]; then
  rm "$place"
  mkdir "$place"
fi
