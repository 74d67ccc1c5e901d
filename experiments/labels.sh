#!/usr/bin/env bash
# Audits each source of labels against MR-GSM8K's first errors, for docs/results.md.
# Usage: experiments/labels.sh WORKSPACE GSM8K-TEST.jsonl MR-GSM8K.json, the last in ProcessBench's schema. It needs jq.
set -euo pipefail

export STEPHERD_WORKSPACE=$1
rollouts=(-n 8 --strategy early-stop --max-tokens 256)

stepherd import "$2" --name gsm8k
# Nobody judged the steps after a first error, and no earlier step's rollouts depend on them.
jq -c '.[] | .label as $first | if $first >= 0 then .steps |= .[:$first + 1] else . end' "$3" | stepherd import - --name mr
stepherd sample mr -n 120 --name audited

stepherd annotate audited --method rule --name rule
stepherd annotate audited --method nli --model cross-encoder/nli-deberta-v3-small --name nli
stepherd annotate audited "${rollouts[@]}" --name small
stepherd annotate audited "${rollouts[@]}" --completer HuggingFaceTB/SmolLM2-1.7B-Instruct --name large

stepherd audit audited --labels rule,nli,small,large --against mr
