#!/usr/bin/env bash
# Runs the ledger's tests on a real PostgreSQL.
# shellcheck source=test/rig/tools.sh
. "$(dirname "$0")/../tools.sh"

export PATH=$PATH:/usr/sbin
command -v pgbouncer >/dev/null || debian_packages pgbouncer
start_postgres
if [ $# -gt 0 ]; then
  npx tap --timeout=900 "$@"
else
  npx tap --timeout=900 test/service/*/{machines,storing,clusters,pools,access,pushes,pool-activity,sharing}.test.ts \
    test/service/*/{backups,recovery,moving,fleet,ending,erase-on-fetch}.slow.test.ts test/faults/{histories,kills}.faults.test.ts
  # One at a time, since one of them stops the server.
  npx tap --jobs=1 --timeout=900 test/**/*.postgres.test.ts
fi
