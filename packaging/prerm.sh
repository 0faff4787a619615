#!/bin/sh
set -e
[ "$1" = remove ] || exit 0

systemctl --no-reload disable bootseed.socket bootseed.service
if [ -d /run/systemd/system ] && ! systemd-detect-virt --quiet --chroot; then
	systemctl stop bootseed.socket bootseed.service
fi
