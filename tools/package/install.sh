#!/usr/bin/env bash
# Usage: install PREFIX
#
# Copies what Bazel built into PREFIX, from among its runfiles. tools/install is the way to call it.
set -euo pipefail

prefix=$1
package=tools/package
version=$(<$package/version)
absl_version=$(<$package/absl_version)

# put MODE PATH: writes standard input there. A program that runs keeps the old file.
put() {
  local file=$prefix/$2
  install -D -m "$1" /dev/stdin "$file.unfinished"
  mv -T "$file.unfinished" "$file"
}

declare -A is_installed

# Installs a header and those of Plait's that it includes, which leaves out most internal ones.
put_header() {
  local included
  if [[ -v is_installed[$1] ]]; then return; fi
  is_installed[$1]=1
  put 644 "include/plait/$1" <"$1"
  while read -r included; do
    put_header "$included"
  done < <(sed -n 's|^#include "plait/\([^"]*\)".*|\1|p' "$1")
}

# put_template NAME FOLDER
put_template() {
  sed "s/@VERSION@/$version/g; s/@SOVERSION@/${version%.*}/g; s/@ABSL_VERSION@/$absl_version/g" \
    "$package/$1.in" | put 644 "$2/$1"
}

put_header plait.h
put_header golden.h
# Here and not among the flags, so that plait.h checks it in a build of any kind.
sed "s/^#pragma once$/&\n\n#define PLAIT_SYSTEM_ABSL_VERSION $absl_version/" plait.h |
  put 644 include/plait/plait.h

put 755 "lib/libplait.so.$version" <$package/libplait.so
ln -sfT "libplait.so.$version" "$prefix/lib/libplait.so.${version%.*}"
ln -sfT "libplait.so.${version%.*}" "$prefix/lib/libplait.so"
put 755 bin/plait <tools/plait
put_template plait.pc lib/pkgconfig
put_template plait-config.cmake lib/cmake/plait
put_template plait-config-version.cmake lib/cmake/plait
echo "plait: installed version $version into $prefix" >&2
