#!/bin/busybox sh
# The guest's first process. Any failure ends it, and so the guest, without the last line.
set -eu
/bin/busybox --install -s /bin
export PATH=/bin
mkdir -p /proc /sys /dev /var/tmp /data/local/tmp
chmod 1777 /data/local/tmp
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mkdir /dev/pts
mount -t devpts devpts /dev/pts
mount -t cgroup2 cgroup2 /sys/fs/cgroup
for module in /modules/*.ko; do
    # A module for an instruction that this CPU lacks refuses to load.
    insmod "$module" || true
done
until [ -b /dev/vda ]; do sleep 0.1; done
mount -t ext4 /dev/vda /var/tmp
chmod 1777 /var/tmp

echo "Linux $(uname -r) $(uname -m)"
grep -m1 -q "^KernelPageSize: *$((PAGE_SIZE / 1024)) kB" /proc/self/smaps
# As Android has it; Debian's 3 refuses perf events to ordinary users, which one test sets again.
echo 2 > /proc/sys/kernel/perf_event_paranoid
echo +memory > /sys/fs/cgroup/cgroup.subtree_control

sh -eu /var/tmp/job.sh
# The host reads the job's results from the disk, and does not replay its journal.
fsfreeze --freeze /var/tmp
echo "the guest's job is done"
poweroff -f
