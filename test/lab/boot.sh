#!/bin/sh
# Boots one machine of the lab, prints the ID of its first process, and runs
# until its input closes, which happens however the test ends. The kernel then
# ends all that is in the machine's namespaces, and this removes the rest.
#
#   boot.sh NAME DIRECTORY PACKAGES
set -eu
name=$1 dir=$2 packages=$3
hierarchies=$(sed -n 's/^[1-9][0-9]*:\([^:]*\):.*/\1/p' /proc/self/cgroup)

# Nomad and Docker use fixed paths of control groups. So that machines do not
# share those, each gets groups of its own as the root of a namespace.
cgroup_in() {
	echo "/sys/fs/cgroup/${1#name=}$(sed -n "s/^[0-9]*:$1://p" /proc/$$/cgroup)/${dir##*/}"
}

remove() {
	for hierarchy in $hierarchies; do
		cgroup=$(cgroup_in "$hierarchy")
		[ ! -d "$cgroup" ] || find "$cgroup" -depth -type d -exec rmdir {} +
	done
	rm -rf "$dir"
}

outside() {
	trap remove EXIT
	for hierarchy in $hierarchies; do
		cgroup=$(cgroup_in "$hierarchy")
		mkdir "$cgroup"
		if [ "$hierarchy" = cpuset ]; then
			cat "$cgroup/../cpuset.cpus" >"$cgroup/cpuset.cpus"
			cat "$cgroup/../cpuset.mems" >"$cgroup/cpuset.mems"
		fi
	done
	(
		for hierarchy in $hierarchies; do echo 0 >"$(cgroup_in "$hierarchy")/cgroup.procs"; done
		exec unshare --cgroup --ipc --mount --net --uts --pid --fork /bin/sh "$0" "$name" "$dir" "$packages"
	)
}

# copy_on_write PATH LOWER keeps the machine's changes to PATH in its directory.
copy_on_write() {
	mkdir -p "$dir/changes$1" "$dir/work$1"
	mount -t overlay -o "lowerdir=$2,upperdir=$dir/changes$1,workdir=$dir/work$1" overlay "$1"
}

inside() {
	read -r outer_pid _ </proc/self/stat
	mount -t proc proc /proc
	echo "$name" >/proc/sys/kernel/hostname

	umount --recursive /sys/fs/cgroup
	mount -t sysfs sysfs /sys
	mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
	for hierarchy in $hierarchies; do
		mkdir "/sys/fs/cgroup/${hierarchy#name=}"
		case $hierarchy in name=*) options=none,$hierarchy ;; *) options=$hierarchy ;; esac
		mount -t cgroup -o "$options" cgroup "/sys/fs/cgroup/${hierarchy#name=}"
	done

	copy_on_write /usr "$packages:/usr"
	for path in /etc /opt /var; do copy_on_write $path $path; done
	# This also hides the sockets of the real machine's daemons.
	mount -t tmpfs -o mode=755 tmpfs /run
	# The overlays of Docker and Podman cannot lie on another.
	for data in cni containers docker nomad; do
		mkdir -p "$dir/$data" /var/lib/$data
		mount --bind "$dir/$data" /var/lib/$data
	done
	rm -rf /etc/resolv.conf /etc/hosts /etc/containers /etc/docker /etc/firewalld /etc/nomad.d /etc/ufw
	# Tasks' network namespaces reach Docker as mounts. The real machine is no peer.
	mount --make-rshared /

	echo "$outer_pid"
	exec tini-static -- cat
}

if [ $$ = 1 ]; then inside; else outside; fi
