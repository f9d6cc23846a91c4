#!/usr/bin/env bash
# Install, then take a random-weight 7B model through both stages on one GPU.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"
use_environment train
export CUDA_VISIBLE_DEVICES="${CUDA_VISIBLE_DEVICES-0}"
exec python "$root/train/gpu_check.py" "$@"
