#!/usr/bin/env bash
# Samples the starter's solutions and rollouts from problems.jsonl, with the default model and settings.
# Usage: assets/starter/remake.sh [STEPHERD]. Build again afterwards, since the binary embeds the results.
set -euo pipefail

stepherd=$(realpath "$(command -v "${1:-stepherd}")")
cd "$(dirname "$0")"
STEPHERD_WORKSPACE=$(mktemp -d)
export STEPHERD_WORKSPACE
trap '"$stepherd" stop >/dev/null; rm -rf "$STEPHERD_WORKSPACE"' EXIT

"$stepherd" import problems.jsonl --name starter-problems
"$stepherd" generate starter-problems -n 4 --name starter
"$stepherd" annotate starter -n 8 --name mc8
"$stepherd" export starter -o solutions.jsonl
"$stepherd" export starter --format rollouts -o rollouts.jsonl
"$stepherd" list --json >catalogue.json
