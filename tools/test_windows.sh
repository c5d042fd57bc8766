#!/usr/bin/env bash
# Runs the portable tests on Windows Python and Windows Paddle, under wine. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
for program in wine micromamba; do
  command -v $program >/dev/null || { echo "\`make test-windows\` needs $program on the PATH." >&2; exit 1; }
done

work=$PWD/build/windows
python=$work/python
if [[ ! -e $work/installed ]]; then
  rm -rf "$work"
  "${PYTHON:-python3}" -m venv "$work/tools"
  micromamba create --quiet --yes --platform win-64 -p "$python" -c conda-forge python=3.11
  install() {
    "$work/tools/bin/pip" install --quiet --disable-pip-version-check --no-compile --upgrade \
      --target "$python/Lib/site-packages" --platform win_amd64 --python-version 3.11 --only-binary :all: "$@"
  }
  install "paddlepaddle==${PADDLE:-3.3.1}" setuptools filelock colorama hypothesis ml_dtypes mpmath numpy-quaddtype pytest scipy
  # Later releases do not load under wine 8.
  install safetensors==0.4.2
  touch "$work/installed"
fi
"$work/tools/bin/pip" install --quiet --disable-pip-version-check --upgrade --no-deps \
  --config-settings=wheel.cmake=false --target "$work/package" .

export WINEPREFIX=$work/prefix WINEDEBUG=-all PYTHONPATH=Z:$work/package
export WINEPATH="Z:$python;Z:$python/Library/bin"
export WINEDLLOVERRIDES="mscoree=;mshtml=;winedbg.exe=;ucrtbase,msvcp140,vcruntime140,vcruntime140_1,vcomp140=n,b"
# Python under wine needs all three of its standard streams to be pipes.
windows() { true | wine "$python/python.exe" "$@" 2>&1 | cat; }

windows -W error:paddle-numerics -m paddle_numerics check
windows -m pytest -q -p no:cacheprovider -k portable-cpu "$@" \
  tests/elementwise/test_{values,gradients,operands,complex,in_place,known_faults}.py tests/logits/test_values.py
