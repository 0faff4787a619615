#!/bin/sh
# dpkg passes a word; rpm, how many versions remain installed.
set -e

# Anything short of a purge keeps the saved payload, which may be the only copy.
if [ "$1" = purge ]; then
	rm -rf /var/lib/bootseed
fi

[ -d /run/systemd/system ] && ! systemd-detect-virt --quiet --chroot 2>/dev/null || exit 0
case $1 in
remove | 0)
	systemctl stop bootseed.socket bootseed.service || true
	systemctl daemon-reload || true
	;;
[1-9])
	systemctl daemon-reload || true
	systemctl try-restart bootseed.service || true
	;;
esac
