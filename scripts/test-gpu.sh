#!/bin/sh
# usage: test-gpu.sh PYTHON [PYTEST ARGUMENTS]
# Runs tests/gpu with PYTHON's own CUDA torch. What is missing goes into .tools/gpu, not beside that torch.
set -eu
cd "$(dirname "$0")/.."
python=$1
shift
venv=.tools/gpu

"$python" -c 'import torch, torchvision; assert torch.cuda.is_available()' || {
    echo "$python needs torch and torchvision with a working GPU" >&2
    exit 1
}
if [ ! -e $venv/.installed ]; then
    "$python" -m venv --without-pip $venv
    "$python" -c 'import site; print(f"import site; [site.addsitedir(p) for p in {site.getsitepackages()}]")' \
        >"$($venv/bin/python -c 'import site; print(site.getsitepackages()[0])')/parent.pth"
    $venv/bin/python -m pip --version >/dev/null 2>&1 || $venv/bin/python -m ensurepip
    $venv/bin/python -m pip install --quiet --editable . pytest pytest-timeout \
        accelerate deepspeed lightning transformers matplotlib opencv-python-headless requests scipy
    # Without its dependencies, whose OpenCV needs a display's libraries.
    $venv/bin/python -m pip install --quiet --no-deps ultralytics ultralytics-thop
    touch $venv/.installed
fi
exec $venv/bin/python -m pytest -s -q -o addopts='-ra --import-mode=importlib' "${@:-tests/gpu}"
