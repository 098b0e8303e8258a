# Runs inside the new root image, after debian-setup.sh. Makes it what programs written for E2B expect.

usermod --login user --home /home/user --move-home agent
groupmod --new-name user agent
rm /etc/sudoers.d/agent
echo 'user ALL=(ALL:ALL) NOPASSWD: ALL' > /etc/sudoers.d/user
chmod 440 /etc/sudoers.d/user
install -d -o user -g user /code

# For `npm install -g`. A prefix in ~/.npmrc would do it too, but nvm refuses to work with one.
mkdir -p /usr/local/lib/node_modules /usr/local/share/man
chown user:user /usr/local/bin /usr/local/lib/node_modules /usr/local/share/man
# Where pip installs. A shell or a Python that started before these existed would not look in them.
mkdir -p /home/user/.local/bin "$(HOME=/home/user python3 -c 'import site; print(site.getusersitepackages())')"

ln -s /usr/bin/yarnpkg /usr/local/bin/yarn
# By default Yarn makes no node_modules, and plain `node` then finds nothing that it installed.
printf 'nodeLinker: node-modules\nenableTelemetry: false\n' > /home/user/.yarnrc.yml
chown -R user:user /home/user

# E2B's SDK runs every command in a login shell, and Debian's profile starts `id` and `run-parts` for each.
# The original changes too: the agent asks a login shell for its PATH only if the profile differs from that.
original=/usr/share/base-files/profile
dpkg-divert --quiet --local --rename --add $original
sed -e 's/\$(id -u)/${EUID:-$(id -u)}/' -e 's|\$(run-parts .*)|/etc/profile.d/[a-zA-Z0-9_]*.sh|' \
    $original.distrib > $original
cp $original /etc/profile
