#!/usr/bin/env bash
# Pushes to real OpenSSH servers and real cloud-init, and makes bastions in moto. It needs root on a Debian or Ubuntu host.
# All runs in a network namespace that leads only to the machines' own.
set -euo pipefail
cd "$(dirname "$0")/../.."
. test/rig/tools.sh

if [ "${1:-}" != --isolated ]; then
  [ "$(id -u)" = 0 ] || die "this suite makes namespaces, so it needs root"
  debian_packages mmdebstrap iproute2 debian-archive-keyring openssh-client
  for suite in bookworm trixie; do
    node_root "$suite"
    ssh_layer "$suite"
  done
  conda_env moto moto python=3.12
  exec unshare --net --mount bash test/ssh/run.sh --isolated "$@"
fi
shift

ip link set lo up
mount -t tmpfs tmpfs /run
mkdir /run/netns
# Test files add namespaces at the same time, and ip would otherwise race to do this.
mount --bind --make-shared /run/netns /run/netns
start_moto
export BOOTDROP_TEST_CACHE=$CACHE
[ $# -gt 0 ] || set -- test/ssh/*.test.ts
npx tap --timeout=180 "$@"
