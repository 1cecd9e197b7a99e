# PostgreSQL with data checksums, under pgbench. Its write-ahead log is on a second volume.
export PGUSER=postgres
as_owner() { su postgres -c "$1"; }
sql() { psql -qAt -v ON_ERROR_STOP=1 -c "$1"; }

start() {
  is_new=$([ -e "$PGDATA/PG_VERSION" ] || echo yes)
  if [ "$is_new" ]; then
    chown postgres "$PGDATA" /wal
    as_owner 'initdb --auth=trust --data-checksums --waldir=/wal --wal-segsize=1 --no-sync' || return
    # A small log makes for frequent checkpoints, so that copies meet some.
    printf '%s\n' 'min_wal_size = 2MB' 'max_wal_size = 8MB' 'shared_buffers = 16MB' >>"$PGDATA/postgresql.conf"
  fi
  # After a quick restart with the same pid, pg_ctl would take a killed server's file for the new one's, and not wait.
  rm -f "$PGDATA/postmaster.pid"
  as_owner 'pg_ctl start --wait --timeout=300 --log=/tmp/postgres.log' || { cat /tmp/postgres.log; return 1; }
  [ "$is_new" ] || return 0
  # The templates are two thirds of the files, and never change.
  sql 'UPDATE pg_database SET datistemplate = false' && sql 'DROP DATABASE template0' && sql 'DROP DATABASE template1' || return
  pgbench --initialize --quiet &&
    sql 'CREATE EXTENSION amcheck; CREATE TABLE numbers (run text, n integer, PRIMARY KEY (run, n))'
}

# pg_amcheck reads every table and index, and reading a page verifies its checksum.
check() {
  pg_amcheck --heapallindexed --schema=public && sql "DO \$\$ BEGIN
    ASSERT (SELECT count(*) FROM pgbench_accounts) = 100000, 'accounts are missing';
    ASSERT (SELECT coalesce(sum(delta), 0) FROM pgbench_history) = ALL (
      SELECT sum(abalance) FROM pgbench_accounts UNION ALL
      SELECT sum(tbalance) FROM pgbench_tellers UNION ALL
      SELECT sum(bbalance) FROM pgbench_branches), 'the balances differ';
    ASSERT NOT EXISTS (SELECT FROM numbers GROUP BY run HAVING count(*) <> max(n)), 'the numbers have a gap';
  END \$\$"
}

holdings() { sql "SELECT run || '=' || max(n) FROM numbers GROUP BY run"; }

write() {
  pgbench --no-vacuum --client=2 --rate=10 --time=86400 &
  pgbench --no-vacuum --rate=10 --time=86400 --define="run=$run" --define=n=0 --file=/suite/pgbench.sql
}

stop() { as_owner 'pg_ctl stop --mode=fast'; }
