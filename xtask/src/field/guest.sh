# A guest's job: runs command.sh as $user, with Debian's /usr and with the models cached.
mkdir -p /usr /etc /var/tmp/results
mount --bind /var/tmp/usr /usr
ln -s usr/lib /lib
printf '%s\n' root:x:0:0::/:/bin/sh nobody:x:65534:65534::/:/bin/sh > /etc/passwd
printf '%s\n' root:x:0: nogroup:x:65534: > /etc/group
cd /var/tmp/models
# The kernel shows what is cached only to a file's owner.
chown -R nobody . ../results
cat ./* > /dev/null
if ! su "$user" -c 'PATH=/var/tmp/bin:/usr/bin:/bin exec sh ../command.sh' \
    < /dev/null > ../results/stdout 2> ../results/stderr; then
    tail -n 40 ../results/stderr
    exit 1
fi
