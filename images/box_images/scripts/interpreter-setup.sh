# Runs inside the new root image, after base-setup.sh and with the wheels unpacked. It runs nothing of theirs.

# Deno would look for a later version every day.
mkdir -p /usr/local/libexec
mv /usr/local/bin/deno /usr/local/libexec/
printf '#!/bin/sh\nDENO_NO_UPDATE_CHECK=1 exec /usr/local/libexec/deno "$@"\n' > /usr/local/bin/deno
chmod +x /usr/local/bin/deno

# With no history, which would keep the variables of each run on the disk.
mkdir -p /usr/local/share/jupyter/kernels/bash
cat > /usr/local/share/jupyter/kernels/bash/kernel.json <<'SPEC'
{
  "display_name": "Bash",
  "language": "bash",
  "argv": ["/usr/bin/python3", "-P", "-m", "bash_kernel", "-f", "{connection_file}"],
  "env": {"HISTFILE": "/dev/null", "PS1": "$"}
}
SPEC

# Debian's packages compiled their own bytecode as they were installed.
python3 -m compileall -q /usr/local/lib/python3*/dist-packages
# The first figure would otherwise wait while matplotlib reads every font.
env -i HOME=/home/user PATH=/usr/bin python3 -c 'import matplotlib.font_manager'
chown -R user:user /home/user
