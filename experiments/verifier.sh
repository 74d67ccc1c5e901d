#!/usr/bin/env bash
# Labels MAWPS by rollouts, trains a PRM and an ORM, and measures both on held-out templates, for docs/results.md.
# Usage: experiments/verifier.sh WORKSPACE MAWPS.jsonl...
set -euo pipefail

export STEPHERD_WORKSPACE=$1
shift
sampling=(--max-tokens 256)

# `awk 1` ends each file with a newline.
awk 1 "$@" | stepherd import - --name all
stepherd split all --into t1=15,t2=15,t3=15,t4=15,t5=14,val=6,test=20
stepherd merge t1 t2 val --name problems
stepherd generate problems -n 3 "${sampling[@]}" --name train
stepherd annotate train -n 4 --strategy early-stop "${sampling[@]}" --name mc

stepherd train prm train --labels mc --keep-unsolved --name mawps-prm
stepherd train prm train --labels mc --keep-unsolved --model mawps-prm --seed 1 --name mawps-prm-2
stepherd train orm train --keep-unsolved --name mawps-orm

# A sample's seed follows from its index, so the labelled solutions are the first two of each sixteen.
stepherd generate test -n 16 "${sampling[@]}" --name test-16
stepherd generate test -n 2 "${sampling[@]}" --name test-2
stepherd annotate test-2 --extend mc -n 4
stepherd score test-16 --model mawps-prm-2 --precision int8 --name steps
stepherd score test-16 --model mawps-orm --precision int8 --name outcomes

stepherd audit test-2 --scores steps --against mc
stepherd verify test-16 --scores outcomes,steps
