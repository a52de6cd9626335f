#!/bin/sh
# Waits for its input to close, which happens however its parent ends. Then
# kills what runs in the directory $1, unmounts what is in it, and removes it.
# Nomad's executors and tasks leave the agent's session and outlive it, but
# they keep their working directory.
set -u
dir=$1
read -r _

cgroups=
while :; do
	pids=$(find /proc/[0-9]*/cwd -maxdepth 0 \( -lname "$dir" -o -lname "$dir/*" \) 2>/dev/null | cut -d/ -f3)
	[ -n "$pids" ] || break
	for pid in $pids; do
		cgroups="$cgroups $(grep -so '/nomad.*-.*' "/proc/$pid/cgroup" | sort -u)"
		kill -KILL "$pid" 2>/dev/null
	done
	sleep 0.02
done

# A Nomad client that runs as root makes cgroups and mounts for its tasks.
for cgroup in $cgroups; do
	rmdir /sys/fs/cgroup/*"$cgroup" 2>/dev/null
done
for alloc in "$dir"/d/alloc/*-* "$dir"/alloc/*-*; do
	[ -d "$alloc" ] || continue
	rmdir /sys/fs/cgroup/*/*/"${alloc##*/}".* 2>/dev/null
done
# The list of mounts may skip one while other tests change it.
for _ in 1 2 3 4 5; do
	cut -d' ' -f2 /proc/mounts | while read -r mount; do
		case $mount in "$dir"/*) umount -l "$mount" ;; esac
	done
	chmod -R u+rwX "$dir"
	rm -rf "$dir" && exit
	sleep 0.1
done
exit 1
