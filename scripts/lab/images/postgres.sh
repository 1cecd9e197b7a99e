#!/bin/sh
# Like the official image's entrypoint, this makes a new database wherever it finds none.
set -e
case $1 in -*) set -- postgres "$@" ;; esac
[ "$1" = postgres ] || exec "$@"

[ -z "$POSTGRES_PASSWORD_FILE" ] || POSTGRES_PASSWORD=$(cat "$POSTGRES_PASSWORD_FILE")
export POSTGRES_PASSWORD POSTGRES_PASSWORD_FILE=
mkdir -p "$PGDATA"
chmod 700 "$PGDATA" || true
if [ "$(id -u)" = 0 ]; then
  find "$PGDATA" ! -user postgres -exec chown postgres {} +
  exec su postgres -c 'exec "$0" "$@"' -- "$0" "$@"
fi

if [ -s "$PGDATA/PG_VERSION" ]; then
  echo 'PostgreSQL Database directory appears to contain a database; Skipping initialization'
  exec "$@"
fi

if [ -z "$POSTGRES_PASSWORD" ] && [ "$POSTGRES_HOST_AUTH_METHOD" != trust ]; then
  echo 'Error: Database is uninitialized and superuser password is not specified.' >&2
  exit 1
fi
user=${POSTGRES_USER:-postgres}
database=${POSTGRES_DB:-$user}
echo "$POSTGRES_PASSWORD" | initdb --username="$user" --auth=trust ${POSTGRES_PASSWORD:+--pwfile=/dev/stdin}
echo "host all all all ${POSTGRES_HOST_AUTH_METHOD:-scram-sha-256}" >>"$PGDATA/pg_hba.conf"
echo "listen_addresses = '*'" >>"$PGDATA/postgresql.conf"

pg_ctl --options="-c listen_addresses=''" --wait start
[ "$database" = postgres ] || createdb --username="$user" "$database"
for file in /docker-entrypoint-initdb.d/*; do
  case $file in
    *.sql) psql --set=ON_ERROR_STOP=1 --username="$user" --dbname="$database" --file="$file" ;;
    *.sh) . "$file" ;;
  esac
done
pg_ctl --mode=fast --wait stop
echo 'PostgreSQL init process complete; ready for start up.'
exec "$@"
