#!/usr/bin/env bash
# Installs the servers and tools that the slower suites run, unless the cache
# has them, and prints the directory to put on PATH.
set -euo pipefail
cd "$(dirname "$0")/.."

prefix=${BOOTSEED_TOOL_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/bootseed-tools}
mkdir -p "$prefix/bin"

if ! command -v moto_server >/dev/null && [[ ! -x $prefix/bin/moto_server ]]; then
	micromamba create --yes --quiet --prefix "$prefix/moto" --override-channels --channel conda-forge \
		moto flask flask-cors >&2
	ln -sf "$prefix/moto/bin/moto_server" "$prefix/bin/"
fi

# Unpacked, not installed: Debian's prometheus package would start a server.
if ! command -v promtool >/dev/null && [[ ! -x $prefix/bin/promtool ]]; then
	(
		cd "$prefix"
		apt-get download promtool 2>/dev/null || apt-get download prometheus
		dpkg-deb --fsys-tarfile prom*.deb | tar -x -C bin --strip-components=3 ./usr/bin/promtool
		rm prom*.deb
	) >&2
fi

go build -modfile=.ci/tools.mod -o "$prefix/bin/" github.com/aws/amazon-ec2-metadata-mock/cmd/ec2-metadata-mock
echo "$prefix/bin"
