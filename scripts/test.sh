#!/usr/bin/env bash
# Install, then lint, check types and test. --quick leaves out the slow tests.
# With other arguments, pytest gets those alone.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"
use_environment dev
cd "$root"
ruff check .
ruff format --check .
lint-imports --no-cache
mypy
if [ "$*" = --quick ]; then
  OMP_NUM_THREADS=1 exec pytest --numprocesses 2 --dist loadfile -m "not slow"
elif [ $# -gt 0 ]; then
  exec pytest "$@"
fi
OMP_NUM_THREADS=1 pytest --numprocesses 2 --dist loadfile --ignore tests/engines
# Apart, because an engine needs both cores to start in time.
pytest tests/engines
