"""Prints the rate of a sampling job, whose `--json` result is on stdin."""

import json
import sys

job = json.load(sys.stdin)
samples, tokens, seconds = job["samples"], job["tokens"], job["seconds"]
print(
    f"{samples} rollouts ({job['prompted']} prompted, {job['truncated']} truncated), "
    f"{tokens} tokens in {seconds:.1f} s: {tokens / seconds:.0f} tokens/s"
)
