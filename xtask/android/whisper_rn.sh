#!/bin/sh
# Usage: whisper_rn.sh PACKAGE OUT. Builds whisper.rn's sources into OUT/librnwhisper.so for this
# machine, with the visibility and link options of its CMakeLists. whisper.c takes the place of its
# React Native binding. Only the inner loops are optimised, since the rest is slow to compile.
set -eu
sources=$1/cpp out=$2
mkdir -p "$out/objects"
for source in "$sources"/ggml*.c "$sources"/gg*.cpp "$sources"/ggml-cpu/*.c \
    "$sources"/ggml-cpu/*.cpp "$sources"/whisper.cpp "$(dirname "$0")/whisper.c"; do
    object=$out/objects/$(basename "$source").o
    case $source in
    */vec.cpp | */ggml-cpu.c) level=-O1 ;;
    *) level=-O0 ;;
    esac
    [ "$object" -nt "$source" ] || gcc -c "$source" -o "$object" "$level" -w -fPIC -march=native \
        -I"$sources" -I"$sources/ggml-cpu" -D_GNU_SOURCE -DNDEBUG -DWSP_GGML_CPU_GENERIC \
        -DWSP_GGML_USE_CPU -DWSP_GGML_USE_CPU_REPACK -pthread \
        -fvisibility=hidden -fvisibility-inlines-hidden -ffunction-sections -fdata-sections
done
g++ -shared -o "$out/librnwhisper.so" "$out"/objects/*.o -pthread \
    -Wl,-soname,librnwhisper.so -Wl,--gc-sections -Wl,--exclude-libs,ALL -Wl,--no-undefined
