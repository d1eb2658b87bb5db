# Execs adbd in a chroot that has toybox and mksh, and no /tmp or passwd file. Debian's adbd needs
# /bin/sh, and the tests' binaries need glibc.
#
# $ACCESS is `root` for an adbd that is root. Otherwise adbd is Android's shell user, and a script
# stands in for the `su` of `aosp` or `magisk`, or for `run-as`; `none` has neither. `perfetto`
# has the real Perfetto, and stand-ins for pm and for simpleperf, which delivers a file that the test
# has written.
mount --bind root root
cd root
mkdir -p bin system/bin proc sys dev usr/lib tools adb data/data/com.example.chat
for folder in lib lib64; do
    if [ -d /$folder ]; then mkdir $folder && mount --bind -o ro /$folder $folder; fi
done
mount --bind -o ro /usr/lib usr/lib
mount --bind -o ro "$TOOLS" tools
mount --bind -o ro "$ADB" adb
for folder in proc sys dev; do mount --rbind /$folder $folder; done

cp tools/bin/toybox "$(command -v setpriv)" system/bin
for name in $(system/bin/toybox); do
    [ "$name" = su ] || ln -s toybox "system/bin/$name"
done
cp tools/bin/mksh system/bin/sh
ln -s /system/bin/sh bin/sh
chown -R 2000:2000 data/local/tmp
chown 10123:10123 data/data/com.example.chat

stand_in() {
    printf '#!/bin/sh\n%s\n' "$2" > "system/bin/$1"
    chmod 755 "system/bin/$1"
}
# Root's capabilities come only with an exec, hence the `env`.
as_root='exec setpriv --reuid 0 --regid 0 --clear-groups env'
case $ACCESS in
aosp) stand_in su '[ "$1" = 0 ] || exit 1; shift; '"$as_root"' "$@"' ;;
magisk) stand_in su '[ "$1" = -c ] && [ $# = 2 ] || exit 1; '"$as_root"' sh -c "$2"' ;;
run-as) stand_in run-as 'cd "/data/data/$1" || exit 1; shift
    exec setpriv --reuid 10123 --regid 10123 --clear-groups --ambient-caps -all "$@"' ;;
perfetto)
    mkdir -p data/misc/perfetto-traces data/app && chown 2000 data/misc/perfetto-traces
    stand_in pm '[ "$*" = "path com.example.chat" ] && echo package:/data/app/base.apk'
    mkdir vendor && mkfs.ext4 -q ../vendor.img 64M > /dev/null && mount -o loop ../vendor.img vendor
    mkdir perfetto && mount --bind -o ro "$PERFETTO" perfetto
    lib=/perfetto/usr/lib/$(uname -m)-linux-gnu
    # Entering its SELinux domain would clear the parent-death signal too.
    stand_in perfetto "exec setpriv --pdeathsig clear $lib/ld-linux-*.so.? --library-path $lib \\
        /perfetto/usr/bin/perfetto"' "$@"'
    stand_in simpleperf '[ -e /data/samples ] || { echo "not profileable" >&2; exit 1; }
        case $1 in
        record) trap "stopped=1" TERM; until [ "${stopped-}" ]; do sleep 0.05; done ;;
        report-sample) cat /data/samples ;;
        esac'
    ;;
esac
# The stand-ins change user with these capabilities, so that no set-user-id file is needed.
as_shell='setpriv --reuid 2000 --regid 2000 --clear-groups
    --inh-caps +setuid,+setgid --ambient-caps +setuid,+setgid'
if [ "$ACCESS" = root ]; then as_shell=; fi

libraries=usr/lib/$(uname -m)-linux-gnu
exec chroot . /system/bin/env -i PATH=/system/bin ADBD_PORT="$PORT" \
    LD_LIBRARY_PATH="/adb/$libraries/android:/tools/$libraries" \
    $as_shell /adb/usr/lib/android-sdk/platform-tools/adbd
