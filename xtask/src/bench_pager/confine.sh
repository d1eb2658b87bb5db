# confine.sh MEMORY_BYTES READ_BYTES_A_SECOND DEVICE COMMAND...
# Runs a command in cgroups below this shell's own. A limit of 0 means none.
set -eu
memory=$1 rate=$2 device=$3
shift 3
if [ ! -d /sys/fs/cgroup/blkio ]; then
    [ "$memory" != 0 ] || memory=infinity
    [ "$rate" != 0 ] || rate=infinity
    exec systemd-run --scope --quiet -p "MemoryMax=$memory" -p MemorySwapMax=0 \
        -p "IOReadBandwidthMax=/dev/block/$device $rate" -- sh -c 'echo; exec "$@"' sh "$@"
fi
below_own() {
    echo "/sys/fs/cgroup/$1$(sed -n "s/^[0-9]*:$1://p" /proc/self/cgroup)/bench-pager-$$"
}
in_memory=$(below_own memory) in_blkio=$(below_own blkio)
mkdir "$in_memory" "$in_blkio"
trap 'rmdir "$in_memory" "$in_blkio"' EXIT
[ "$memory" = 0 ] || echo "$memory" > "$in_memory/memory.limit_in_bytes"
echo "$device $rate" > "$in_blkio/blkio.throttle.read_bps_device"
(
    echo 0 > "$in_memory/cgroup.procs"
    echo 0 > "$in_blkio/cgroup.procs"
    # The clock starts at this byte, since joining a cgroup takes tens of milliseconds.
    echo
    exec "$@"
)
