#!/bin/sh
set -e

# A plain removal keeps the saved payload, which may be the only copy.
if [ "$1" = purge ]; then
	rm -rf /var/lib/bootseed
fi
if [ "$1" = remove ] && [ -d /run/systemd/system ]; then
	systemctl daemon-reload || true
fi
