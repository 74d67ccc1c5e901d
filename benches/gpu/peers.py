"""Times the peers of `stepherd bench --random-weights`, on the same shapes and as many tokens.

peers.py vllm SHAPE PROMPTS:TOKENS...      8 rollouts of each prompt
peers.py torch SHAPE score|lora:BATCH...   on solutions.jsonl
"""

import json
import os
import re
import sys
import time
from pathlib import Path
from typing import Any

ROLLOUTS = 8
# How `--random-weights` cuts text: a word with the space before it, or one other character.
TOKEN = re.compile(r" ?[^\W\d_]+|\S|\s")


def read_lines(path: str) -> list[Any]:
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def encode(texts: list[str]) -> list[list[int]]:
    """Id 0 is left for padding."""
    ids: dict[str, int] = {}
    return [[ids.setdefault(piece, len(ids) + 1) for piece in TOKEN.findall(text)] for text in texts]


def report(run: str, tokens: int, seconds: float) -> None:
    print(f"{sys.argv[1]} {sys.argv[2]} {run}: {tokens} tokens in {seconds:.2f} s: {tokens / seconds:.0f} tokens/s")


def time_vllm(shape: str, runs: list[str]) -> None:
    os.environ.update(VLLM_NO_USAGE_STATS="1", VLLM_HOST_IP="127.0.0.1", GLOO_SOCKET_IFNAME="lo")
    from vllm import LLM, SamplingParams

    # Its default graphs stop at 512 sequences. These sizes cover the workloads, and keep its start short.
    graphs = {"cudagraph_capture_sizes": [8, 128, 256, 384, 512, 768, 1024, 1536, 2048, 2400]}
    limits = {"max_num_seqs": 2400, "max_num_batched_tokens": 16384}
    llm = LLM(shape, load_format="dummy", skip_tokenizer_init=True, compilation_config=graphs, **limits)

    def sample(prompts: list[list[int]], tokens: int) -> int:
        settings = SamplingParams(n=ROLLOUTS, max_tokens=tokens, ignore_eos=True, temperature=0.7, detokenize=False)
        replies = llm.generate([{"prompt_token_ids": ids} for ids in prompts], settings, use_tqdm=False)
        return sum(len(rollout.token_ids) for reply in replies for rollout in reply.outputs)

    sample([[first] * 200 for first in range(1, 129)], 8)
    for run in runs:
        path, tokens = run.split(":")
        prompts = encode([row["prompt"] for row in read_lines(path)])
        llm.reset_prefix_cache()
        started = time.perf_counter()
        sampled = sample(prompts, int(tokens))
        report(run, sampled, time.perf_counter() - started)


def time_torch(shape: str, run: str) -> None:
    """A token classifier, as TRL trains one. Batches are sorted by length, which spares it most of its padding."""
    import torch
    from peft import LoraConfig, get_peft_model
    from torch.nn.utils.rnn import pad_sequence
    from transformers import AutoConfig, AutoModelForTokenClassification

    mode, size = run.split(":")
    texts = ["\n".join([row["problem"], *row["steps"]]) for row in read_lines("solutions.jsonl")]
    sequences = [torch.tensor(ids) for ids in sorted(encode(texts), key=len)]
    starts = range(0, len(sequences), int(size))
    batches = [pad_sequence(sequences[start : start + int(size)], batch_first=True).cuda() for start in starts]
    config = AutoConfig.from_pretrained(shape, use_cache=False)
    with torch.device("cuda"):
        model = AutoModelForTokenClassification.from_config(config, dtype=torch.bfloat16)
        if mode == "lora":
            projections = [f"{part}_proj" for part in ["q", "k", "v", "o", "gate", "up", "down"]]
            model = get_peft_model(model, LoraConfig(r=16, task_type="TOKEN_CLS", target_modules=projections))
    model.train(mode == "lora")
    optimiser = torch.optim.AdamW([tensor for tensor in model.parameters() if tensor.requires_grad], fused=True)

    # The first pass is a warm-up. Padding is on the right, where a causal model needs no mask for it.
    for _ in range(2):
        torch.cuda.synchronize()
        started = time.perf_counter()
        for ids in batches:
            with torch.set_grad_enabled(mode == "lora"), torch.autocast("cuda", torch.bfloat16):
                loss = model(input_ids=ids, labels=torch.where(ids % 16 == 1, 1, -100)).loss
            if mode == "lora":
                loss.backward()
                optimiser.step()
                optimiser.zero_grad()
        torch.cuda.synchronize()
    report(run, sum(map(len, sequences)), time.perf_counter() - started)


if __name__ == "__main__":
    if sys.argv[1] == "vllm":
        time_vllm(sys.argv[2], sys.argv[3:])
    else:
        for torch_run in sys.argv[3:]:
            time_torch(sys.argv[2], torch_run)
