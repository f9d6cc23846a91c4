#!/usr/bin/env bash
# Install, then lint, check types and test. With arguments, pytest gets those alone.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"
use_environment dev
cd "$root"
ruff check .
ruff format --check .
lint-imports --no-cache
mypy
if [ $# -gt 0 ]; then
  exec pytest "$@"
fi
OMP_NUM_THREADS=1 pytest --numprocesses 2 --dist loadfile --ignore tests/engines
# Apart, because an engine needs both cores to start in time.
pytest tests/engines
