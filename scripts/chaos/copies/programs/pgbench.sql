-- pgbench's own transaction with a numbered row, which is acknowledged once it has been committed.
\set n :n + 1
\set aid random(1, 100000)
\set tid random(1, 10)
\set delta random(-5000, 5000)
BEGIN;
UPDATE pgbench_accounts SET abalance = abalance + :delta WHERE aid = :aid;
UPDATE pgbench_tellers SET tbalance = tbalance + :delta WHERE tid = :tid;
UPDATE pgbench_branches SET bbalance = bbalance + :delta WHERE bid = 1;
INSERT INTO pgbench_history (tid, bid, aid, delta, mtime) VALUES (:tid, 1, :aid, :delta, CURRENT_TIMESTAMP);
INSERT INTO numbers VALUES (':run', :n);
END;
SELECT ceil(extract(epoch FROM clock_timestamp()) * 1000)::bigint AS now \gset
\shell echo ack :run :n :now >>/suite/history
