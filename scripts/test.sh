#!/usr/bin/env bash
# Install, then lint, check types and test. Arguments go to pytest.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"
use_environment dev
cd "$root"
ruff check .
ruff format --check .
lint-imports --no-cache
mypy
pytest "$@"
