# Runs inside the new root image, after base-setup.sh and with the wheels unpacked.

# Debian's packages compiled their own bytecode as they were installed.
python3 -m compileall -q /usr/local/lib/python3*/dist-packages
# The first figure would otherwise wait while matplotlib reads every font.
env -i HOME=/home/user python3 -c 'import matplotlib.font_manager'
chown -R user:user /home/user
