#!/usr/bin/env bash
# Puts Voxelkeep in this user's application menu on Linux. The argument is the program; default: the one on PATH.
set -euo pipefail
here="$(cd "$(dirname "$0")" && pwd)"
data="${XDG_DATA_HOME:-$HOME/.local/share}"
program="$(command -v "${1:-voxelkeep}")" || { echo "There is no program ${1:-voxelkeep}. Give its path." >&2; exit 2; }
program="$(realpath "$program")"

install -D -m 644 "$here/../resources/voxelkeep_resources/icon.svg" "$data/icons/hicolor/scalable/apps/voxelkeep.svg"
mkdir -p "$data/applications"
entry="$(cat "$here/voxelkeep.desktop")"
printf '%s\n' "${entry%%Exec=voxelkeep*}Exec=\"$program\"${entry#*Exec=voxelkeep}" > "$data/applications/voxelkeep.desktop"
echo "Wrote $data/applications/voxelkeep.desktop"
