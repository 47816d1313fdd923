#!/bin/sh
# Prints this source's version. A commit that is not the release's tag is named as internal/base/wire/version.go names it.
cd "$(dirname "$0")/.." || exit
release=$(sed -n 's/^RELEASE = "\(.*\)"/\1/p' python/callboard/_version.py)
if [ ! -e .git ] || ! commit=$(git describe --always --exclude '*' --abbrev=12 --dirty=.dirty 2>/dev/null); then
	echo "$release+unknown"
elif [ "$(git describe --tags --match "v$release" --dirty 2>/dev/null)" = "v$release" ]; then
	echo "$release"
else
	echo "$release+g$commit"
fi
