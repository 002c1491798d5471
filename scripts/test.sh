#!/usr/bin/env bash
# Sets up .venv if need be, then lints, checks types and tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/venv.sh
install_once dev -e '.[dev]'
# The peers that tests compare against. torchattacks pins an old `requests`.
install_once peers --no-deps torchattacks adv-lib pyautoattack
install_once foolbox foolbox
.venv/bin/ruff check .
.venv/bin/ruff format --check .
.venv/bin/mypy
# One thread for each worker, as most tests are too small to use two.
OMP_NUM_THREADS=1 .venv/bin/pytest -n auto --maxprocesses 4 --dist worksteal "$@"
