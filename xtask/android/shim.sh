#!/bin/sh
# Usage: shim.sh ARCH FOLDER. Lets glibc load the Android libraries in FOLDER, unchanged, by adding
# a libc.so that defines all that they import under bionic's symbol versions. The other system
# libraries that they need become links to it.
set -eu
arch=$1 here=$(cd "$(dirname "$0")" && pwd)
cd "$2"
libraries=$(ls ./*.so)
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
if [ "$arch" = aarch64 ]; then
    jump=b name_to='adr x0, 1f'
else
    jump=jmp name_to='lea 1f(%rip), %rdi'
fi

"$arch-linux-gnu-gcc" -O1 -fPIC -S "$here/bionic.c" -o "$work/shim.s"
for name in libc.so.6 libm.so.6; do
    readelf --wide --dyn-syms "$("$arch-linux-gnu-gcc" -print-file-name=$name)"
done | awk '$7 != "UND" { sub(/@.*/, "", $8); print $8 }' > "$work/glibc"
# shellcheck disable=SC2086 # The names have no spaces.
readelf --wide --dyn-syms $libraries | awk -v jump="$jump" -v name_to="$name_to" -v work="$work" '
    BEGIN {
        while (getline line < (work "/shim.s")) if (sub(/^bionic_/, "", line)) written[line]
        while (getline line < (work "/glibc")) defined[line]
    }
    $7 == "UND" && $5 == "GLOBAL" { imported[$8] }
    $7 ~ /^[0-9]+$/ { defined[$8] }
    END {
        print ".text"
        for (symbol in imported) {
            if (symbol in defined) continue
            has_version = split(symbol, part, "@") > 1
            name = part[1]; own = "bionic_" name
            if (!((name ":") in written)) {
                written[name ":"]
                print ".balign 4; .globl " own "; .type " own ", %function; " own ":"
                if (has_version) print ".weak " name "; " jump " " name
                else print name_to "; " jump " shim_lacks; 1: .asciz \"" name "\""
            }
            if (has_version) { print ".symver " own ", " symbol; versions[part[2]] }
            else print ".globl " name "; .set " name ", " own
        }
        for (version in versions) print version " {};" > (work "/versions")
    }' > "$work/imports.s"
cat "$work/imports.s" >> "$work/shim.s"
"$arch-linux-gnu-gcc" -shared -o "$work/libc.so" "$work/shim.s" -Wl,--no-as-needed -lm \
    -Wl,-soname,libc.so -Wl,--version-script="$work/versions"
mv "$work/libc.so" .
# shellcheck disable=SC2086
for needed in $(readelf --dynamic $libraries | sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p'); do
    [ -e "$needed" ] || ln -s libc.so "$needed"
done
