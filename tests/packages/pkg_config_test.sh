#!/usr/bin/env bash
source tests/packages/common.sh

use_same_compiler
install_and_move moved
cd "$consumer"
export PKG_CONFIG_PATH=$prefix/lib/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}
eval "$(block_in_manual 'c++ ')"
./train

read -ra cflags < <(pkg-config --cflags plait)
read -ra libs < <(pkg-config --libs plait)
[[ ! ${libs[*]} =~ -l(protobuf|cu) ]] || fail "a user links ${libs[*]}"

# A user's shared library can hold Plait too. This also shows that golden.h is whole.
cat >plugin.cc <<'END'
#include "plait/golden.h"
bool has_golden() { return plait::load_golden("missing.txt").ok(); }
END
# A new libstdc++ has a #warning for the <ciso646> that an old Abseil includes.
c++ -std=c++20 -Wall -Wextra -Werror -Wno-error=cpp -fPIC -shared -Wl,--no-undefined plugin.cc \
  "${cflags[@]}" "${libs[@]}" -o plugin.so

# The command loads the manual's plugin, which has a Plait of its own.
block_in_manual '// my_passes.cc' docs/passes.md >my_passes.cc
eval "$(block_in_manual 'c++ ' docs/passes.md)"
echo 'graph { input %x: f32[] %1 = round(%x) output y = %1 }' >round.txt
rewrite=("$prefix/bin/plait" rewrite round.txt --plugin my_passes.so --passes)
"${rewrite[@]}" 'straight_through | grad' -o grad.txt 2>report
grep -q 'straight_through: 1 match' report || fail "the report is: $(cat report)"
[[ $("$prefix/bin/plait" run grad.txt --random-inputs) == *'f32[]  1' ]] || fail "the gradient is not 1"
fails_with "Did you mean 'straight_through'" "${rewrite[@]}" straight_thru

fails_with "Plait needs C++20" c++ -std=c++17 -E main.cc "${cflags[@]}" -o /dev/null

mkdir -p other/absl/base
cat >other/absl/base/config.h <<'END'
#include_next "absl/base/config.h"
#undef ABSL_LTS_RELEASE_VERSION
#define ABSL_LTS_RELEASE_VERSION 20190808
END
fails_with "Plait was built with" c++ -std=c++20 -E -Iother main.cc "${cflags[@]}" -o /dev/null
