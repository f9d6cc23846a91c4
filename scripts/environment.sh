# Sourced by the other scripts: `use_environment EXTRA` makes .venv if needed and activates it.
root="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"

use_environment() {
  local venv="${FOREWARN_VENV:-$root/.venv}" python="${PYTHON:-python3}" wanted
  if [ ! -x "$venv/bin/pip" ]; then
    if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
      echo "error: Forewarn needs Python 3.11 or later; set PYTHON to such an interpreter" >&2
      exit 2
    fi
    "$python" -m venv "$venv"
  fi
  wanted="$root $(cat "$root/pyproject.toml" "$root/constraints.txt" | cksum)"
  if [ "$(cat "$venv/.installed-$1" 2>/dev/null)" != "$wanted" ]; then
    echo "Installing Forewarn with its '$1' extra into $venv" >&2
    "$venv/bin/pip" install --quiet --constraint "$root/constraints.txt" --editable "${root}[$1]" >&2
    echo "$wanted" > "$venv/.installed-$1"
  fi
  export PATH="$venv/bin:$PATH"
}
