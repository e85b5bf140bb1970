#!/bin/sh
# Builds the wheel, installs it into an empty environment, and uses it from outside the checkout.
# The tests run on an editable install, which cannot show that a package, an asset or a dependency is missing.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset PYTHONPATH

# Building from a copy keeps the leftovers of earlier builds out of the wheel.
mkdir "$work/source"
(cd "$root" && cp -R pyproject.toml README.md LICENSE graphkit opsets passes "$work/source")
"${PYTHON:-python3}" -m venv "$work/env"
cd "$work"
env/bin/python -m pip wheel --quiet --no-deps --wheel-dir dist ./source
env/bin/python -m pip install --quiet --no-compile dist/graphkit-*.whl

installed=$(env/bin/python -c 'import graphkit; print(graphkit.__path__[0])')
same() { diff -r -q -x __pycache__ -x '.*' -x _opsets -x _pipelines "$root/$1" "$installed/$2"; }
same graphkit .
same opsets _opsets
same passes _pipelines

# The example has a plugin node, so --strict fails unless its pack is found.
env/bin/python "$root/scripts/example_model.py" example.onnx >/dev/null
graphkit() { env/bin/graphkit "$@" >/dev/null; }
graphkit cost example.onnx --strict
graphkit run profile example.onnx --strict
graphkit init
graphkit run passes.yaml example.onnx
graphkit draw example.onnx -o example.html
test -s example.costs.onnx
test -s example.html
echo "The wheel installs and works."
