#!/bin/sh
# Usage: cactus.sh PACKAGE OUT LIBRARY... Links Cactus's archive into OUT/libcactus.so, as its
# CMakeLists does. cactus.c takes the place of its React Native binding. Its curl is left out, so
# that it can send nothing.
set -eu
package=$1 out=$2
shift 2
mkdir -p "$out"
aarch64-linux-gnu-gcc -O1 -fPIC -shared -nodefaultlibs -Wl,--strip-debug -Wl,-soname,libcactus.so \
    -I"$package/cpp" -o "$out/libcactus.so" \
    "$(dirname "$0")/cactus.c" \
    "$package/android/src/main/jniLibs/arm64-v8a/libcactus.a" "$@" -lgcc -lc_nonshared
