#!/usr/bin/env bash
# Trains a PRM and an ORM with and without the problems that were never solved, for docs/results.md.
# Usage: experiments/never-solved.sh WORKSPACE LABELLED MR-GSM8K MODEL-SOLUTIONS
# LABELLED is the input of first-errors.sh. MR-GSM8K is the rest of that data set in ProcessBench's format, without
# LABELLED's problems. MODEL-SOLUTIONS is GSM8K's example_model_solutions.jsonl.
set -euo pipefail

export STEPHERD_WORKSPACE=$1

stepherd import "$2" --name labelled
stepherd import "$3" --name judged
stepherd sample judged -n 250 --name judged-val
stepherd import "$4" --name solved
stepherd split solved --into train=8,val=8,unused=84

# Imported labels have no counts of rollouts to go by, so the solutions with no good step are dropped.
stepherd train prm labelled --labels mc --name prm-keep
stepherd train prm labelled --labels mc --where label:mc=good --name prm-drop
stepherd train orm train --keep-unsolved --name orm-keep
stepherd train orm train --name orm-drop
for choice in keep drop; do
  stepherd score judged-val --model prm-$choice --precision int8 --name prm-$choice
  stepherd score val --model orm-$choice --precision int8 --name orm-$choice
done

stepherd audit judged-val --scores prm-drop,prm-keep --against judged
stepherd verify val --scores orm-drop,orm-keep
