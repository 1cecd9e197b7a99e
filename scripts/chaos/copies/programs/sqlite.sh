# SQLite in WAL mode. Each transaction adds a numbered row, and rewrites an indexed row whose counter must add up.
sql() { sqlite3 -bail /data/db "$@"; }

start() {
  [ -e /data/db ] || sql "PRAGMA journal_mode = WAL;
    CREATE TABLE numbers (run TEXT, n INTEGER, PRIMARY KEY (run, n));
    CREATE TABLE items (id INTEGER PRIMARY KEY, writes INTEGER, key BLOB UNIQUE, body BLOB);
    INSERT INTO items SELECT value, 0, randomblob(16), randomblob(1000) FROM generate_series(0, 3999)"
}

check() {
  found=$(sql "PRAGMA integrity_check; PRAGMA journal_mode;
    SELECT 'the counters differ' WHERE (SELECT sum(writes) FROM items) <> (SELECT count(*) FROM numbers);
    SELECT 'the numbers have a gap' FROM numbers GROUP BY run HAVING count(*) <> max(n)")
  echo $found
  [ "$(echo $found)" = 'ok wal' ]
}

holdings() { sql "SELECT run || '=' || max(n) FROM numbers GROUP BY run"; }

write() {
  {
    # A checkpoint about every two seconds, so that copies meet some.
    printf '%s\n' '.once /dev/null' 'PRAGMA wal_autocheckpoint = 100;'
    n=0
    while usleep 100000; do
      n=$((n + 1))
      echo "BEGIN; INSERT INTO numbers VALUES ('$run', $n);
        UPDATE items SET writes = writes + 1, key = randomblob(16), body = randomblob(1000) WHERE id = $((RANDOM % 4000));
        COMMIT; SELECT 'ack $run $n ' || CAST((julianday() - 2440587.5) * 86400000 + 1 AS INTEGER);"
    done
  } | sql >&3
}

stop() { :; }
