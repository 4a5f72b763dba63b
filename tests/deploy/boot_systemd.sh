#!/bin/sh
# Becomes systemd, as PID 1 of fresh namespaces in which the host's files are hidden or read-only.
# Arguments: the test's folder, the checkout, Python's prefix, its site-packages, and systemd itself.
set -eu
mount -t tmpfs -o mode=755 none /run
for name in test checkout python site; do
    # Under /run, since the unit hides home folders.
    mkdir /run/$name
    mount --bind "$1" /run/$name
    shift
done
mount -o remount,bind,ro /run/checkout

mount -t overlay -o lowerdir=/run/test/etc:/etc none /etc
mount --bind /run/test/bin /usr/local/bin
mount -t tmpfs -o mode=755 none /var/lib
mount -t tmpfs none /var/tmp
mount -t tmpfs none /tmp
mount -t cgroup2 none /sys/fs/cgroup
mount -o bind,ro /proc/sys /proc/sys
mount -o remount,bind,ro /
ip link set lo up
exec env -i container=test SYSTEMD_UNIT_PATH=/run/test/units SYSTEMD_GENERATOR_PATH=/nonexistent \
    "$1" --unit=empty.target --log-target=null
