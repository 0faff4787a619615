#!/bin/sh
set -e
[ "$1" = configure ] || [ "$1" = abort-remove ] || exit 0

# Only the socket is started, so that the daemon does not run, and leaves no
# state, on an instance that is building an image.
if [ -d /run/systemd/system ] && ! systemd-detect-virt --quiet --chroot; then
	systemctl daemon-reload
	systemctl start bootseed.socket
	systemctl try-restart bootseed.service
fi
