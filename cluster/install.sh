#!/usr/bin/env bash
# Run on each node by the launcher: Python 3.11 and the tested versions, in ~/whisper-ray-env.
set -euo pipefail
command -v uv >/dev/null || python3 -m pip install --quiet --user uv
PATH=$PATH:$HOME/.local/bin
uv venv --quiet --allow-existing --seed --python 3.11 ~/whisper-ray-env
uv pip install --quiet --python ~/whisper-ray-env --requirements ~/whisper-ray/constraints.txt "$@"
uv pip install --quiet --python ~/whisper-ray-env --no-deps --reinstall ~/whisper-ray
# First, because the rest of that file is often skipped by a shell with no terminal.
activate='source ~/whisper-ray-env/bin/activate'
touch ~/.bashrc
grep -qxF "$activate" ~/.bashrc || printf '%s\n' "$activate" "$(cat ~/.bashrc)" >~/.bashrc.new
test ! -f ~/.bashrc.new || mv ~/.bashrc.new ~/.bashrc
