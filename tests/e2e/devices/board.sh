# Execs sshd. Its mount namespace is private, so its users and sudoers exist nowhere else.
ssh-keygen -q -t ed25519 -N '' -f key
ssh-keygen -q -t ed25519 -N '' -f host_key
echo "[127.0.0.1]:$PORT $(cat host_key.pub)" > known_hosts
cp "$(find "$TOOLS" -type f -name tcsh -perm -100)" tcsh
echo 'echo Welcome to the board' > "$FOLDER/.cshrc"
chown -R 4242:4242 "$FOLDER"

cat > passwd <<END
root:*:0:0::/:/bin/sh
sshd:*:4241:4241::/run/sshd:/bin/false
tester:*:4242:4242::$FOLDER:$PWD/tcsh
END
printf '%s\n' 'Defaults !fqdn' 'tester ALL=(ALL) NOPASSWD: ALL' > sudoers
chmod 440 sudoers
mount --bind passwd /etc/passwd
mount --bind sudoers /etc/sudoers
mount -t tmpfs -o mode=755 none /run
mkdir -m 755 /run/sshd

export LD_LIBRARY_PATH="$TOOLS/usr/lib/$(uname -m)-linux-gnu"
exec "$TOOLS/usr/sbin/sshd" -D -e -f /dev/null -h "$PWD/host_key" -o "ListenAddress 127.0.0.1:$PORT" \
    -o "AuthorizedKeysFile $PWD/key.pub" -o 'StrictModes no' -o 'PasswordAuthentication no' \
    -o 'KbdInteractiveAuthentication no' -o 'PidFile none' -o 'LogLevel error'
