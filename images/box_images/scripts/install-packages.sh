# Runs in the VM that builds an image, on the tools disk's shell. The arguments are the packages.
set -eu

if ! command -v apt-get >/dev/null; then
    echo "This image has no apt-get. Install packages in the set-up script instead." >&2
    exit 1
fi
apt-get -q update
apt-get -q -y -o APT::Cmd::Pattern-Only=true install --no-install-recommends -- "$@"
apt-get clean
