#!/usr/bin/env bash
# Install, then improve the example freight team in two rounds. Arguments go to `forewarn loop`.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"
use_environment learn,langgraph
mkdir -p runs
python "$root/examples/freight.py" > runs/freight-tasks.jsonl
exec forewarn loop --team "$root/examples/freight.py:team" --tasks runs/freight-tasks.jsonl "$@"
