#!/bin/sh
# Installs /build/pins.txt into /opt/stack. Arguments: the Python versions that fit, and the build of torch, if any.
set -eu
. /build/mirror.env
export UV_NO_CACHE=1 UV_PYTHON_DOWNLOADS=never
python3 -m venv /build/tools
/build/tools/bin/pip install --quiet --no-cache-dir "uv==$UV_RELEASE"
/build/tools/bin/uv venv --no-config --python "$1" /opt/stack || {
    echo "error: this stack needs Python $1 and the base image has $(python3 -V): choose another BASE_IMAGE"
    exit 1
}
/build/tools/bin/python /build/install.py /build/pins.txt --python /opt/stack --torch-build "$2" --compile
