#!/usr/bin/env bash
# Install, then improve the example freight team in two rounds. Arguments go to `forewarn loop`.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"
use_environment train,langgraph
export CUDA_VISIBLE_DEVICES="${CUDA_VISIBLE_DEVICES-0}"
[ -f runs/quickstart/metrics.json ] || forewarn quickstart --resume >&2
python "$root/examples/freight.py" > runs/freight-tasks.jsonl
exec forewarn loop --team "$root/examples/freight.py:team" --tasks runs/freight-tasks.jsonl \
  --model runs/quickstart/auditor "$@"
