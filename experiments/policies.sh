#!/usr/bin/env bash
# Improves the 360M model by RFT and three kinds of PPO, on 640 samples each, for docs/results.md.
# Usage: experiments/policies.sh WORKSPACE, after verifier.sh has run there.
set -euo pipefail

export STEPHERD_WORKSPACE=$1
tokens=(--max-tokens 256)
# The last two only spare some recomputation.
ppo=(practice --sample 160 "${tokens[@]}" --batch-tokens 3000 --activation-mb 4500)
paper=(--advantage gae --rewards sum --rate 2e-4)

stepherd merge train t3 --name practice
stepherd merge test t5 --name held-out
stepherd train rft practice --sample 80 "${tokens[@]}" --name rft
stepherd train ppo "${ppo[@]}" "${paper[@]}" --reward mawps-orm --name outcome
stepherd train ppo "${ppo[@]}" "${paper[@]}" --reward mawps-prm-2 --name paper
stepherd train ppo "${ppo[@]}" --reward mawps-prm-2 --name step

stepherd eval held-out "${tokens[@]}" --name start
for model in rft outcome paper step; do
  stepherd eval held-out --model "$model" "${tokens[@]}" --name "after-$model"
done
stepherd compare start after-rft after-outcome after-paper after-step --by template
