#!/usr/bin/env bash
# Builds a Debian tree with stock systemd and cloud-init for the boot rig,
# unless the cache has it, and prints its path.
# Usage: build-guest.sh bookworm|trixie
set -euo pipefail

suite=${1:?usage: build-guest.sh bookworm|trixie}
cache=${BOOTSEED_GUEST_CACHE:-/var/cache/bootseed-guests}

# Each cloud-init gets the DHCP client that it prefers.
case $suite in
bookworm) dhcp_client=isc-dhcp-client ;;
trixie) dhcp_client=dhcpcd-base ;;
*)
	echo "build-guest.sh: unknown suite '$suite'; use bookworm or trixie" >&2
	exit 2
	;;
esac
packages=systemd,systemd-sysv,systemd-resolved,udev,dbus,cloud-init,netplan.io,$dhcp_client
packages+=,e2fsprogs,openssh-client,openssh-server,ca-certificates,curl,sudo,iproute2,procps,python3-apt

# The package list is part of the name, so that changing it rebuilds the guest.
tree=$cache/$suite-$(sha256sum <<<"$packages" | cut -c1-12)
mkdir -p "$cache"
exec 9>"$tree.lock"
flock 9
if [[ ! -d $tree ]]; then
	rm -rf --one-file-system "$tree.partial"
	# Private mounts: an interrupted build leaves no /dev or /sys in the cache.
	unshare --mount mmdebstrap --mode=root --variant=apt --include="$packages" \
		--dpkgopt=force-unsafe-io "$suite" "$tree.partial" >&2
	mv "$tree.partial" "$tree"
fi
echo "$tree"
