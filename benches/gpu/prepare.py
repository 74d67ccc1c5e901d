"""Makes all that `.ci/gpu` needs, in the current folder and with no download. Files that are there already are kept.

prepare.py inputs          made-up word problems, the benchmarks' workloads, and the shapes of three models
prepare.py model NAME      a checkpoint with random weights, and a tokenizer that is trained on the problems
"""

import json
import random
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypedDict


class Solution(TypedDict):
    problem: str
    gold: str
    steps: list[str]


def shape(vocabulary: int, hidden: int, intermediate: int, layers: int, heads: tuple[int, int]) -> dict[str, Any]:
    return {
        "vocab_size": vocabulary,
        "hidden_size": hidden,
        "intermediate_size": intermediate,
        "num_hidden_layers": layers,
        "num_attention_heads": heads[0],
        "num_key_value_heads": heads[1],
        "head_dim": hidden // heads[0],
        "tie_word_embeddings": hidden < 2048,
        "max_position_embeddings": 4096,
        "rms_norm_eps": 1e-5,
        "rope_theta": 10000,
    }


# Those of SmolLM2-360M, Qwen2.5-Math-1.5B and Qwen2.5-Math-7B.
SHAPES = {
    "360m": shape(49152, 960, 2560, 32, (15, 5)),
    "1.5b": shape(151936, 1536, 8960, 28, (12, 2)),
    "7b": shape(152064, 3584, 18944, 28, (28, 4)),
}

# A family and a shape for each checkpoint. Qwen2 has biases, and Qwen3 norms on its heads.
MODELS = {
    "small": ("qwen2", shape(2001, 256, 768, 2, (4, 2))),
    "qwen2": ("qwen2", {**SHAPES["1.5b"], "num_hidden_layers": 4}),
    "qwen3": ("qwen3", {**SHAPES["1.5b"], "num_hidden_layers": 4}),
    "llama": ("llama", SHAPES["360m"]),
}

PLACES = "shop market school library farm harbour bakery workshop museum garden kitchen stable".split()
THINGS = "pears nails stamps shells coins books ropes candles tiles seeds spoons maps".split()
TIMES = ["Early in the morning", "A little later", "Just before noon", "In the afternoon", "Towards evening"]


def made_up_solutions(problems: int) -> Iterable[Solution]:
    """Four for each problem. The numbers are small, so that a tiny model can learn to get some of them right."""
    rng = random.Random(0)
    for _ in range(problems):
        place, things, start = rng.choice(PLACES), rng.choice(THINGS), rng.randint(2, 9)
        changes = [(time, rng.randint(1, 4)) for time in TIMES[: rng.randint(3, 5)]]
        events = " ".join(f"{time}, a van brings {change} more {things}." for time, change in changes)
        problem = f"A {place} starts the day with {start} {things}. {events} How many {things} does it have then?"
        for _ in range(4):
            count, steps = start, []
            for time, change in changes:
                total = count + change + (rng.random() < 0.1)
                verb = rng.choice(["has", "holds"])
                steps.append(f"{time}, the {place} {verb} {count} + {change} = {total} {things}.")
                count = total
            gold = str(start + sum(change for _, change in changes))
            yield {"problem": problem, "gold": gold, "steps": [*steps, f"The answer is: {count}"]}


def write_lines(name: str, rows: Iterable[object]) -> None:
    if not Path(name).exists():
        Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_inputs() -> None:
    solutions = list(made_up_solutions(2000))
    write_lines("corpus.jsonl", solutions)
    write_lines("solutions.jsonl", solutions[:512])
    prefixes = [
        {"prompt": "\n".join([solution["problem"], *solution["steps"][:end], ""])}
        for solution in solutions[:96]
        for end in range(1, len(solution["steps"]))
    ]
    for name, count in [("tree", 300), ("long", 16), ("one", 1)]:
        write_lines(f"{name}.jsonl", prefixes[:count])
    for name, config in SHAPES.items():
        Path(name).mkdir(exist_ok=True)
        write_lines(f"{name}/config.json", [{"model_type": "llama", "architectures": ["LlamaForCausalLM"], **config}])


def write_model(name: str) -> None:
    import torch
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
    from transformers import AutoConfig, AutoModelForCausalLM

    family, config = MODELS[name]
    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **config, bos_token_id=0, eos_token_id=0))
    # Biases start at 0 and norms at 1, where a kernel that ignored them would pass.
    for parameter in model.parameters():
        if parameter.dim() == 1:
            parameter.data += 0.1 * torch.randn_like(parameter)
    model.to(torch.bfloat16).save_pretrained(name)

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    rows = map(json.loads, Path("corpus.jsonl").read_text().splitlines())
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=2000, special_tokens=["<end>"], initial_alphabet=alphabet)
    tokenizer.train_from_iterator(("\n".join([row["problem"], *row["steps"]]) for row in rows), trainer)
    tokenizer.save(f"{name}/tokenizer.json")
    Path(name, "tokenizer_config.json").write_text(json.dumps({"eos_token": "<end>"}))


if __name__ == "__main__":
    if sys.argv[1] == "inputs":
        write_inputs()
    else:
        for model_name in sys.argv[2:]:
            if not Path(model_name).exists():
                write_model(model_name)
