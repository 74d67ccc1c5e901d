#!/usr/bin/env bash
# Improves the 360M model by two rounds of step PPO under the defaults, for docs/results.md.
# Usage: experiments/policies.sh WORKSPACE, after `stepherd run laptop` there.
set -euo pipefail

export STEPHERD_WORKSPACE=$1
# The last two only spare some recomputation.
ppo=(--reward process --max-tokens 256 --batch-tokens 3000 --activation-mb 4500)

stepherd train ppo practice "${ppo[@]}" --name long
stepherd merge train practice --name both
stepherd train ppo both --model long --sample 672 --seed 1 "${ppo[@]}" --name longer

stepherd eval test --max-tokens 256 --name start
for model in long longer; do
  stepherd eval test --model "$model" --max-tokens 256 --name "after-$model"
done
stepherd compare start after-long after-longer
