#!/usr/bin/env bash
# Compares rollouts and the rule with the outcome alone at finding MR-GSM8K's first errors, for docs/results.md.
# Usage: experiments/first-errors.sh WORKSPACE SOLUTIONS
# SOLUTIONS is an export of MR-GSM8K's solutions with GSM8K's golds and worked solutions. It has the annotators' labels as
# `mr`, and as `mc` those of `stepherd annotate -n 8 --max-tokens 256`.
set -euo pipefail

export STEPHERD_WORKSPACE=$1

stepherd import "$2" --name audited
stepherd annotate audited --method rule --name rule
stepherd audit audited --labels mc,rule --against mr
