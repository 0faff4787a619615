#!/usr/bin/env bash
# Builds a Debian tree with stock systemd and cloud-init for the boot rig,
# unless the cache has it, and prints its path.
set -euo pipefail

suite=${1:?usage: build-guest.sh bullseye|bookworm|trixie|forky [EXTRA,PACKAGES]}
cache=${BOOTSEED_GUEST_CACHE:-/var/cache/bootseed-guests}

# Each cloud-init gets the DHCP client that it prefers.
case $suite in
bullseye) packages=isc-dhcp-client ;;
bookworm) packages=isc-dhcp-client,systemd-resolved ;;
trixie) packages=dhcpcd-base,systemd-resolved ;;
forky) packages=dhcpcd-base,systemd-resolved,mount,passwd,login ;;
*)
	echo "build-guest.sh: unknown suite '$suite'; use bullseye, bookworm, trixie or forky" >&2
	exit 2
	;;
esac
packages+=,systemd,systemd-sysv,udev,dbus,cloud-init,netplan.io,e2fsprogs,openssh-client,openssh-server
packages+=,ca-certificates,curl,sudo,iproute2,procps,python3-apt${2:+,$2}

# The package list is part of the name, so that changing it rebuilds the guest.
tree=$cache/$suite-$(sha256sum <<<"$packages" | cut -c1-12)
mkdir -p "$cache"
exec 9>"$tree.lock"
flock 9
if [[ ! -d $tree ]]; then
	rm -rf --one-file-system "$tree.partial"
	# Private mounts: an interrupted build leaves no /dev or /sys in the cache.
	# A frozen mirror, whose index has expired, will do: signatures are still checked.
	unshare --mount mmdebstrap --mode=root --variant=apt --include="$packages" --aptopt='Acquire::Check-Valid-Until "false"' \
		--dpkgopt=force-unsafe-io "$suite" "$tree.partial" >&2
	mv "$tree.partial" "$tree"
fi
echo "$tree"
