#!/usr/bin/env bash
# Builds packages into dist/. The same commit and Go version give the same bytes.
# Usage: VERSION=1.2.3 build.sh amd64|arm64 deb [rpm] [tar]
set -euo pipefail
cd "$(dirname "$0")/.."

arch=${1:?name an architecture: amd64 or arm64}
shift
case $arch in
amd64) rpm_arch=x86_64 ;;
arm64) rpm_arch=aarch64 ;;
*)
	echo "build.sh: unknown architecture '$arch'; use amd64 or arm64" >&2
	exit 2
	;;
esac

# Outside a git checkout any fixed time will do.
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || echo 1)}
export SOURCE_DATE_EPOCH VERSION=${VERSION:?set VERSION}
umask 022
mkdir -p bin dist

CGO_ENABLED=0 GOOS=linux GOARCH=$arch go build -trimpath -buildvcs=false \
	-ldflags "-s -w -X main.version=$VERSION" -o "bin/linux-$arch/bootseed" ./cmd/bootseed
gzip -9 --no-name <packaging/bootseed.8 >bin/bootseed.8.gz
nfpm=$(env -u GOOS -u GOARCH go tool -modfile=.ci/tools.mod -n nfpm)

package() {
	GOARCH=$arch "$nfpm" package --config packaging/nfpm.yaml --packager "$1" --target "$2" >/dev/null
	echo "$2"
}

# The tarball has the deb's files, and no entry for a directory that is not
# ours, so that unpacking it at / changes the mode of none.
tarball() {
	local stage
	stage=$(mktemp -d)
	ar p "$1" data.tar.gz | tar -xzp -C "$stage"
	(cd "$stage" && find . -path '*bootseed*' -printf '%P\n' | LC_ALL=C sort) |
		tar -c -C "$stage" --no-recursion --files-from=- --format=gnu --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" |
		gzip -9 --no-name >"$2"
	rm -rf "$stage"
	echo "$2"
}

deb=dist/bootseed_${VERSION}_$arch.deb
for format; do
	case $format in
	deb) package deb "$deb" ;;
	rpm) package rpm "dist/bootseed-$VERSION-1.$rpm_arch.rpm" ;;
	tar) tarball "$deb" "dist/bootseed_${VERSION}_linux_$arch.tar.gz" ;;
	*)
		echo "build.sh: unknown format '$format'; use deb, rpm or tar" >&2
		exit 2
		;;
	esac
done
