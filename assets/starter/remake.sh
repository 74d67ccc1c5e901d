#!/usr/bin/env bash
# Samples the starter's solutions and rollouts from problems.jsonl, with the default model and settings, and scores them.
# Usage: assets/starter/remake.sh WORKSPACE, which is the one that experiments/verifier.sh made, with its mawps-prm.
# Build again afterwards, since the binary embeds the results.
set -euo pipefail

STEPHERD_WORKSPACE=$(realpath "$1")
export STEPHERD_WORKSPACE
cd "$(dirname "$0")"

stepherd import problems.jsonl --name starter-problems
stepherd generate starter-problems -n 4 --name starter
stepherd annotate starter -n 8 --name mc8
stepherd score starter --model mawps-prm --name prm
stepherd export starter -o solutions.jsonl
stepherd export starter --format rollouts -o rollouts.jsonl
stepherd list --json | jq -c '{sets: .sets[-1:], labels: .labels[-1:], scores: .scores[-1:]}' >catalogue.json
