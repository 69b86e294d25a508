#!/bin/sh
# Takes a payload from `bootdrop push` on standard input, and applies it at most once. It runs as root.
#
# Arguments: NAME KIND SUCCESS_FILE SILENCE_SECONDS PAYLOAD_BYTES APPLIER_BYTES, and then any number of
# `copy PATH MODE BYTES` and `collect PATH`. KIND is `script`, `cloud-init`, or `nothing` to only collect.
#
# It says lines that start with @bootdrop. The other side sends bytes only when asked with `more`, so that no reader can
# take too many, and after `applying` a byte now and then to show that it is still there.

RUN=/run/bootdrop-push
# Holds: STATE NAME STEP STATUS STAMP. It outlives a reboot, and is what keeps a machine from joining twice.
MARKER=/var/lib/bootdrop-push/state
CHUNK_BYTES=262144
LOG_BYTES=1048576

name=$1 kind=$2 success_file=$3 silence=$4 payload_bytes=$5 applier_bytes=$6
shift 6
work='' watcher=''
PATH=$PATH:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
export PATH
cd / || exit
umask 077

say() {
  printf '@bootdrop %s\n' "$*" 2>/dev/null
}

remove_work() {
  find "$1" -xdev -mindepth 1 -delete
  umount -l "$1"
  rmdir "$1"
} >/dev/null 2>&1

clean_up() {
  [ -z "$watcher" ] || kill "$watcher" 2>/dev/null
  [ -z "$work" ] || remove_work "$work"
  work='' watcher=''
}

trap clean_up EXIT
trap 'exit 1' INT TERM
# A lost connection must not end a join. These are caught, since the payload would inherit their being ignored.
trap : HUP PIPE

# refuse STEP: ends without having run anything.
refuse() {
  say result failed "$1" -
  exit 1
}

read_marker() {
  cat "$MARKER" 2>/dev/null
}

# mark STATE STEP STATUS
mark() {
  mkdir -p "${MARKER%/*}" && echo "$1 $name $2 $3 $(date +%s).$$" >"$MARKER.new" || return
  sync "$MARKER.new"
  mv -f "$MARKER.new" "$MARKER" || return
  sync "${MARKER%/*}" || true
}

# receive FILE BYTES
receive() {
  : >"$1" || refuse memory-storage
  have=0
  while [ "$have" -lt "$2" ]; do
    size=$(($2 - have > CHUNK_BYTES ? CHUNK_BYTES : $2 - have))
    say more "$size" || exit 1
    timeout "$silence" head -c "$size" >>"$1"
    # head says 1 if it cannot write. At the end of its input it says nothing.
    [ $? != 1 ] || refuse memory-storage
    have=$((have + size))
    [ "$(wc -c <"$1")" -eq "$have" ] || exit 1
  done
}

# each ACTION ARGUMENTS...: fetches or places each copy, or sends each file to collect.
each() {
  action=$1 index=0
  shift
  while [ $# -gt 0 ]; do
    index=$((index + 1))
    case $action/$1 in
    fetch/copy) receive "$work/copy-$index" "$4" ;;
    place/copy) place "$work/copy-$index" "$2" "$3" || refuse copy ;;
    send/collect) send "$2" ;;
    esac
    if [ "$1" = copy ]; then shift 4; else shift 2; fi
  done
}

# place FROM PATH MODE: in one step, since a kubelet may be watching the folder. It ignores names that start with a dot.
place() {
  folder=${2%/*}/
  [ ! -d "$2" ] && (umask 022 && mkdir -p "$folder") && draft=$(mktemp "$folder.bootdrop-XXXXXX") || return
  cat "$1" >"$draft" && chmod "$3" "$draft" && mv -f "$draft" "$2" && rm "$1" && return
  rm -f "$draft"
  return 1
}

send() {
  if [ -f "$1" ]; then
    say file
    base64 <"$1" | sed 's/^/@bootdrop data /'
  else
    say missing
  fi
}

make_work() {
  work=$(mktemp -d "$RUN/work-XXXXXX") || refuse memory-storage
  # A mount of its own, since /run is often noexec and small. A container may not be allowed one.
  mount -t tmpfs -o mode=700,nosuid,nodev bootdrop "$work" 2>/dev/null
  case $(stat -f -c %T "$work") in
  tmpfs | ramfs) ;;
  *) refuse memory-storage ;;
  esac
}

# Removes the payload once the other side has gone. What is running has read it, or has it open.
watch_connection() {
  exec 3<&0
  (
    trap - EXIT INT TERM
    while [ "$(timeout "$silence" head -c 1 | wc -c)" -gt 0 ]; do :; done
    # An interpreter that is just starting still needs the name.
    sleep 1
    rm -f "$work/payload"
  ) <&3 >/dev/null 2>&1 9>&- &
  watcher=$!
  exec 3<&-
}

# Sets interpreter and option from a file's #! line, as the kernel would.
find_interpreter() {
  read -r interpreter option <<END
$(head -n 1 "$1" | cut -c 3-)
END
  [ -x "$interpreter" ]
}

apply() {
  if [ "$kind" = script ]; then
    find_interpreter "$work/payload" || refuse interpreter
  else
    program=$(command -v cloud-init) || refuse no-cloud-init
    # Its own Python, unless it is started through a wrapper.
    find_interpreter "$program"
    case "$interpreter $option" in *python*) ;; *) interpreter=python3 option='' ;; esac
  fi
  each place "$@"
  mark started - - || refuse marker
  say applying
  watch_connection
  if [ "$kind" = script ]; then set -- "$work/payload"; else set -- "$work/configure.py" "$work"; fi
  (umask 022 && exec "$interpreter" ${option:+"$option"} "$@") </dev/null >"$work/log" 2>&1 9>&-
  status=$? state=failed step=script
  [ "$kind" = script ] || step=cloud-init
  [ ! -s "$work/failure" ] || read -r step status <"$work/failure"
  if [ "$status" = 0 ]; then
    status=- step=success-file
    [ -n "$success_file" ] && [ ! -e "$success_file" ] || state=bootstrapped step=-
  fi
  mark "$state" "$step" "$status"
  exec 4<"$work/log"
}

for tool in base64 cut find flock head mktemp sed stat timeout wc; do
  command -v "$tool" >/dev/null || refuse "no-$tool"
done
mkdir -p "$RUN" || refuse memory-storage
exec 9>"$RUN/lock" 4</dev/null
before=$(read_marker)
until flock -n 9; do
  say waiting || exit 1
  sleep 1
done
# Of a run that was killed outright.
for old in "$RUN"/work-*; do
  [ ! -d "$old" ] || remove_work "$old"
done

now=$(read_marker)
read -r state owner step status _ <<END
$now
END
if [ "$state" = started ]; then
  refuse interrupted
elif [ "$state" = bootstrapped ]; then
  [ "$owner" = "$name" ] || refuse other-machine
  say earlier
elif [ "$now" != "$before" ] && [ "$owner" = "$name" ]; then
  # The run that this one waited for has failed. Its outcome stands for both.
  say earlier
elif [ "$kind" = nothing ]; then
  refuse not-joined
elif [ -n "$success_file" ] && [ -e "$success_file" ]; then
  # An earlier run joined and failed only later, or the file is stale and would vouch for this one.
  refuse has-success-file
else
  make_work
  receive "$work/payload" "$payload_bytes"
  receive "$work/configure.py" "$applier_bytes"
  each fetch "$@"
  apply "$@"
fi

# Before anything long is sent: on a dead connection that would block.
clean_up
exec 9>&-
say result "$state" "$step" "$status"
say log
tail -c "$LOG_BYTES" <&4 | base64 | sed 's/^/@bootdrop data /'
[ "$state" != bootstrapped ] || each send "$@"
say end
