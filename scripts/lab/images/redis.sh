#!/bin/sh
# Like the official image, this runs the server as its own user, and lets other hosts connect without a password.
set -e
case $1 in -* | *.conf) set -- redis-server "$@" ;; esac
[ "$1" = redis-server ] || exec "$@"

if [ "$(id -u)" = 0 ]; then
  find . ! -user redis -exec chown redis {} +
  exec su redis -c 'exec "$0" "$@"' -- "$0" "$@"
fi
exec "$@" --protected-mode no
