#!/bin/sh
# Adds Python, unless the base image has one, and the Debian packages named as arguments.
set -eu
python3 -c 'import ensurepip' 2>/dev/null || set -- python3 python3-venv ca-certificates "$@"
[ $# -gt 0 ] || exit 0
apt-get update
DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends "$@"
apt-get clean
rm -rf /var/lib/apt/lists/*
