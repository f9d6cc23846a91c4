#!/usr/bin/env bash
# Install, then train and evaluate a small auditor. Arguments go to `forewarn quickstart`.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"
use_environment train,serve
export CUDA_VISIBLE_DEVICES="${CUDA_VISIBLE_DEVICES-0}"
exec forewarn quickstart "$@"
