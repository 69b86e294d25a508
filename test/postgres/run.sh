#!/usr/bin/env bash
# Starts a real PostgreSQL on loopback, and runs the ledger's tests on it. As root, the server runs as nobody.
set -euo pipefail
cd "$(dirname "$0")/../.."
. test/rig/tools.sh

find_server() {
  find /usr/lib/postgresql -name pg_ctl 2>/dev/null | sort -V | tail -n 1
}
if [ -z "$(find_server)" ] && ! command -v pg_ctl >/dev/null; then
  if [ "$(id -u)" = 0 ]; then debian_packages postgresql; else conda_env postgresql postgresql; fi
fi
pg_ctl=$(command -v pg_ctl || find_server)

dir=$(mktemp -d)
as_owner=()
if [ "$(id -u)" = 0 ]; then
  chown nobody "$dir"
  as_owner=(setpriv --reuid=nobody --regid=nogroup --clear-groups)
fi
port=$(free_port)
# Tests stop and start the server with this.
cat >"$dir/ctl" <<SCRIPT
#!/bin/sh
cd / && exec ${as_owner[*]} "$pg_ctl" --silent -D "$dir/data" "\$@"
SCRIPT
chmod +x "$dir/ctl"
trap '"$dir/ctl" stop -m immediate; rm -rf "$dir"' EXIT
"$dir/ctl" initdb -o '--username=bootdrop --auth=trust --no-sync' >/dev/null
printf "port = %s\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = ''\n" "$port" >>"$dir/data/postgresql.conf"
"$dir/ctl" start -l "$dir/log"

export BOOTDROP_TEST_POSTGRES=postgres://bootdrop@127.0.0.1:$port/postgres BOOTDROP_TEST_POSTGRES_DIR=$dir
if [ $# -gt 0 ]; then
  npx tap "$@"
else
  npx tap test/unit/{machines,storing,ending,clusters,pools,access,recovery,moving}.test.ts test/faults/{histories,kills}.test.ts
  # Alone, since it stops the server.
  npx tap test/postgres/*.test.ts
fi
