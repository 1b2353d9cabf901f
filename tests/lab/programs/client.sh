# Books payments over one connection, and then audits every account.
set -euo pipefail

until pg_isready --quiet; do sleep 1; done
psql -qAtc "SELECT pg_prewarm('pgbench_accounts'), pg_prewarm('pgbench_accounts_pkey')"
count() { psql -Atc 'SELECT count(*) FROM pgbench_history'; }
earlier=$(count) # from before a power cut
if [ $# = 1 ]; then
    echo working
    # Its lines are "progress: SECONDS s, RATE tps".
    pgbench --no-vacuum --transactions "$1" --progress 1 2>&1 >/tmp/report |
        mawk -W interactive '/^progress/ { n += ($2 - s) * $4; s = $2; $0 = "progress " int(n) } 1'
else
    pgbench --no-vacuum --time 86400 >/tmp/report &
    until [ "$(count)" -gt "$earlier" ]; do sleep 1; done
    echo working
    until [ -e /tmp/finish ]; do sleep 1; done
    kill -ALRM $! # as if its time were up
    wait $!
fi
booked=$(sed -n 's/^number of transactions actually processed: \([0-9]*\).*/\1/p' /tmp/report)

# With the payments taken off again, the result is the same however many there were.
psql -At -F ' ' -v ON_ERROR_STOP=1 <<SQL
SELECT 'result', count(*), sum(aid::bigint * (1 + abalance - coalesce(paid, 0))),
       (SELECT count(*) FROM pgbench_history) - $earlier - $booked
FROM pgbench_accounts
LEFT JOIN (SELECT aid, sum(delta) AS paid FROM pgbench_history GROUP BY aid) payments USING (aid)
SQL
