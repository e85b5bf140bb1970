#!/bin/sh
# The tests of pictures and of the HTML report need Graphviz and Chromium, and are skipped without them.
set -eu
missing=""
command -v dot >/dev/null || missing="graphviz"
command -v chromium >/dev/null || missing="$missing chromium"
[ -n "$missing" ] || exit 0
if [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq $missing >/dev/null
else
    echo "Some tests will be skipped. To run them, install: $missing" >&2
fi
