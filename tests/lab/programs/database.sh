# PostgreSQL with its default settings, on a copy of a bank that pgbench made.
set -eu

[ -d /tmp/bank ] || cp -r /opt/bank /tmp/bank
chmod 700 /tmp/bank
exec postgres -D /tmp/bank
