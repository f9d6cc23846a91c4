#!/usr/bin/env bash
# Install, then start vLLM engines. Arguments go to `forewarn launch`.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"
if [[ -n ${FOREWARN_VLLM:-} || " $* " =~ \ --(print|dry-run|vllm)[\ =] ]] || command -v vllm >/dev/null; then
  use_environment serve
else
  # vLLM pins its own torch and transformers, so it gets an environment to itself.
  engines="$root/.venv-vllm"
  if [ ! -x "$engines/bin/vllm" ]; then
    echo "Installing vLLM into $engines" >&2
    "${PYTHON:-python3}" -m venv "$engines"
    "$engines/bin/pip" install --quiet "vllm==0.30.0" >&2
  fi
  use_environment serve
  export PATH="$PATH:$engines/bin"
fi
exec forewarn launch "$@"
