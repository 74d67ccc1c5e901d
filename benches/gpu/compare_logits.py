"""Compares the files of `stepherd bench logits` with `transformers` in f32. It fails if ours stray too far.

compare_logits.py MODEL...      reads MODEL-f32.safetensors and MODEL-bf16.safetensors
"""

import sys

import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# As `bench logits` adds by default.
GREEDY_TOKENS = 32
F32_LIMIT = 1e-4


def relative_error(found: torch.Tensor, expected: torch.Tensor) -> float:
    return float((found - expected).norm() / expected.norm())


@torch.no_grad()
def compare(folder: str, precision: str) -> bool:
    """In bf16, ours may stray half as far again as `transformers`' own bf16 does."""
    ours = load_file(f"{folder}-{precision}.safetensors", device=DEVICE)
    prompts = range(len(ours) // 2)
    tokens = [ours[f"tokens.{index}"].long() for index in prompts]

    def logits(dtype: torch.dtype) -> list[torch.Tensor]:
        model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, device_map=DEVICE)
        return [model(ids[None]).logits[0].float() for ids in tokens]

    exact = logits(torch.float32)
    error = relative_error(torch.cat([ours[f"logits.{index}"] for index in prompts]), torch.cat(exact))
    theirs = relative_error(torch.cat(logits(torch.bfloat16)), torch.cat(exact)) if precision == "bf16" else 0.0
    limit = max(F32_LIMIT, 1.5 * theirs)

    # Decoding has a path of its own. A greedy token may fall short of the best only by the logits' own error.
    rows = torch.cat([all_rows[-GREEDY_TOKENS - 1 : -1] for all_rows in exact])
    chosen = torch.cat([ids[-GREEDY_TOKENS:] for ids in tokens])
    shortfall = float((rows.amax(1) - rows.gather(1, chosen[:, None])[:, 0]).max() / rows.std())
    passed = error < limit and shortfall < 10 * limit
    print(
        f"{folder} {precision}: logits off by {error:.1e} (transformers in this precision: {theirs:.1e}); "
        f"the worst of {len(chosen)} greedy tokens is {shortfall:.1e} deviations below the best: "
        + ("ok" if passed else "FAILED")
    )
    return passed


if __name__ == "__main__":
    results = [compare(folder, precision) for folder in sys.argv[1:] for precision in ["f32", "bf16"]]
    sys.exit(not all(results))
