#!/bin/sh
# Runs mpirun, with these arguments, over two hosts: this network namespace, which must be a new one, and another that
# is joined to it by a virtual cable. The last line of the output is the number of bytes that came back over it.
set -eu

# mpirun calls this script again in place of ssh.
if [ -n "${FAR_HOST:-}" ]; then
  shift
  exec nsenter --target "$FAR_HOST" --net --uts sh -c "$*"
fi

unshare --net --uts sh -c 'hostname far; exec sleep 600' >/dev/null 2>&1 &
far=$!
trap 'kill $far' EXIT
until [ "$(cat /proc/$far/comm)" = sleep ]; do sleep 0.01; done

ip link add near type veth peer name far netns $far
cable() { echo "ip link set lo up; ip address add $2/24 dev $1; ip link set $1 up"; }
sh -ec "$(cable near 198.51.100.1)"
nsenter --target $far --net sh -ec "$(cable far 198.51.100.2)"

mpirun=$1
shift
FAR_HOST=$far "$mpirun" --host 198.51.100.1,198.51.100.2 --prtemca plm_ssh_agent "$0" --mca pml ob1 --mca btl self,tcp "$@"
awk '$1 == "near:" { print $2 }' /proc/net/dev
