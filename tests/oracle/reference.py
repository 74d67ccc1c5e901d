"""What PyTorch and transformers make of a model, for the tests in tests/it/oracle.rs.

Usage: reference.py COMMAND FOLDER [ARGUMENT], with solutions as JSON lines on stdin. It prints one JSON value.
"""

import argparse
import io
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import sentencepiece
import tokenizers
import torch
import transformers
from safetensors.torch import load_file, save_file

Solution = dict[str, Any]
Weights = dict[str, torch.Tensor]

CHAT_ML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
HEADERS = (
    "{{ bos_token }}{% for m in messages %}<|im_start|>{{ m.role }}\n\n{{ m.content | trim }}<|im_end|>{% endfor %}"
)
HIDDEN = 32


def corpus(solutions: list[Solution]) -> list[str]:
    return [text for one in solutions for text in [one["problem"], *one["steps"], "a + b - c ки"]]


def byte_tokenizer(folder: Path, solutions: list[Solution], chat: str) -> Any:
    inner = tokenizers.ByteLevelBPETokenizer()
    special = ["<s>", "<|im_start|>", "<|im_end|>", "<extra_0>"]
    inner.train_from_iterator(corpus(solutions), vocab_size=330, special_tokens=special, show_progress=False)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(inner.to_str()), bos_token="<s>", eos_token="<|im_end|>"
    )
    tokenizer.chat_template = chat
    tokenizer.save_pretrained(folder)
    return tokenizer


def tiny(family: str, folder: Path, task: Any = transformers.AutoModelForCausalLM) -> Any:
    config = transformers.AutoConfig.for_model(
        family,
        vocab_size=400,
        hidden_size=HIDDEN,
        intermediate_size=64,
        num_hidden_layers=4,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.2,
        eos_token_id=2,
    )
    model = task.from_config(config).eval()
    model.save_pretrained(folder)
    return model


def save_pickles(weights: Weights, folder: Path) -> None:
    """In two shards, as older checkpoints come."""
    (folder / "model.safetensors").unlink()
    shard_of = {name: f"pytorch_model-{index % 2}.bin" for index, name in enumerate(weights)}
    for shard in set(shard_of.values()):
        torch.save({name: tensor for name, tensor in weights.items() if shard_of[name] == shard}, folder / shard)
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": shard_of}))


def step_ends(tokenizer: Any, opening: list[int], steps: list[str], end: str = "\n") -> tuple[torch.Tensor, list[int]]:
    """Each step and `end` tokenised alone, and the last position of each `end`."""
    ids, ends = list(opening), []
    for step in steps:
        ids += tokenizer.encode(step, add_special_tokens=False) + tokenizer.encode(end, add_special_tokens=False)
        ends.append(len(ids) - 1)
    return torch.tensor([ids]), ends


def math_shepherd(folder: Path, solutions: list[Solution]) -> list[Any]:
    model, file = tiny("mistral", folder), io.BytesIO()
    save_pickles(model.state_dict(), folder)
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(corpus(solutions)),
        model_writer=file,
        model_type="bpe",
        vocab_size=380,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
    )
    (folder / "tokenizer.model").write_bytes(file.getvalue())
    (folder / "tokenizer_config.json").write_text(json.dumps({"bos_token": "<s>", "eos_token": "</s>"}))
    pieces = sentencepiece.SentencePieceProcessor(model_proto=file.getvalue())
    signs = [pieces.encode(sign)[-1] for sign in "+-"]

    def score(problem: str, steps: list[str]) -> float:
        # The model card's form: each step is numbered once, and tagged once.
        bare = [step.removesuffix(" ки") for step in steps]
        numbered = [step if step.startswith("Step ") else f"Step {n}: {step}" for n, step in enumerate(bare, 1)]
        ids = pieces.encode(problem + " " + "\n".join(f"{step} ки" for step in numbered), add_bos=True)
        return float(model(torch.tensor([ids])).logits[0, -1, signs].softmax(-1)[0])

    return each_prefix(solutions, score)


def rlhflow(folder: Path, solutions: list[Solution]) -> list[Any]:
    model, tokenizer = tiny("llama", folder), byte_tokenizer(folder, solutions, HEADERS)
    signs = [tokenizer.encode(sign)[-1] for sign in "+-"]

    def score(problem: str, steps: list[str]) -> float:
        texts = [f"{problem} {steps[0]}", *steps[1:]]
        turns = [
            {"role": role, "content": text} for step in texts for role, text in [("user", step), ("assistant", "+")]
        ]
        ids = tokenizer.encode(tokenizer.apply_chat_template(turns, tokenize=False))
        return float(model(torch.tensor([ids])).logits[0, -3, signs].softmax(-1)[0])

    return each_prefix(solutions, score)


def each_prefix(solutions: list[Solution], score: Callable[[str, list[str]], float]) -> list[Any]:
    return [[score(one["problem"], one["steps"][: end + 1]) for end in range(len(one["steps"]))] for one in solutions]


def qwen(folder: Path, solutions: list[Solution]) -> list[Any]:
    model, tokenizer = tiny("qwen2", folder), byte_tokenizer(folder, solutions, CHAT_ML)
    head = torch.nn.Sequential(torch.nn.Linear(HIDDEN, HIDDEN), torch.nn.ReLU(), torch.nn.Linear(HIDDEN, 2))
    head[2].weight.data *= 8
    save_file(model.model.state_dict(prefix="model.") | head.state_dict(prefix="score."), folder / "model.safetensors")

    def score(one: Solution) -> Any:
        texts = {
            "system": "Please reason step by step, and put your final answer within \\boxed{}.",
            "user": one["problem"],
            "assistant": "".join(f"{step}<extra_0>" for step in one["steps"]),
        }
        turns = [{"role": role, "content": text} for role, text in texts.items()]
        ids = torch.tensor([tokenizer.encode(tokenizer.apply_chat_template(turns, tokenize=False))])
        tags = ids == tokenizer.convert_tokens_to_ids("<extra_0>")
        return head(model.model(ids).last_hidden_state[tags]).softmax(-1)[:, 1].tolist()

    return [score(one) for one in solutions]


def skywork(folder: Path, solutions: list[Solution]) -> list[Any]:
    model, tokenizer = tiny("qwen2", folder), byte_tokenizer(folder, solutions, CHAT_ML)
    head = torch.nn.Linear(HIDDEN, 1)
    head.weight.data *= 4
    save_pickles(model.state_dict() | head.state_dict(prefix="v_head.summary."), folder)

    def score(problem: str, steps: list[str]) -> float:
        ids, _ = step_ends(tokenizer, tokenizer.encode(f"<s>{problem}\n"), "\n".join(steps).split("\n"))
        return float(head(model.model(ids).last_hidden_state[0, -1]).sigmoid())

    return each_prefix(solutions, score)


def trl(folder: Path, solutions: list[Solution]) -> list[Any]:
    model = tiny("qwen3", folder, transformers.AutoModelForTokenClassification)
    tokenizer = byte_tokenizer(folder, solutions, CHAT_ML)
    end = sys.argv[3] if len(sys.argv) > 3 else "\n"
    # A trainer saves its settings so.
    torch.save(argparse.Namespace(max_length=1024, step_separator=end), folder / "training_args.bin")
    inputs = [step_ends(tokenizer, tokenizer.encode("<s>" + one["problem"]), one["steps"], end) for one in solutions]
    return [model(ids).logits[0, ends].softmax(-1)[:, 1].tolist() for ids, ends in inputs]


def base(folder: Path, solutions: list[Solution]) -> None:
    tiny("llama", folder)
    byte_tokenizer(folder, solutions, CHAT_ML)


def prompted(folder: Path, solutions: list[Solution]) -> list[tuple[torch.Tensor, list[int]]]:
    """The input of a reward model that Stepherd trains."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    turns = [[{"role": "user", "content": one["problem"]}] for one in solutions]
    texts = [tokenizer.apply_chat_template(turn, tokenize=False, add_generation_prompt=True) for turn in turns]
    openings = [tokenizer.encode(text, add_special_tokens=False) for text in texts]
    return [step_ends(tokenizer, ids, one["steps"]) for ids, one in zip(openings, solutions, strict=True)]


def exported(folder: Path, solutions: list[Solution]) -> list[Any]:
    model, found = transformers.AutoModelForTokenClassification.from_pretrained(folder, output_loading_info=True)
    assert not found["missing_keys"] and not found["unexpected_keys"], found
    return [model(ids).logits[0, ends].softmax(-1)[:, 1].tolist() for ids, ends in prompted(folder, solutions)]


def adapt(layer: torch.nn.Module, down: torch.Tensor, up: torch.Tensor) -> None:
    layer.register_forward_hook(lambda _, inputs, output: output + 2 * inputs[0] @ down.T @ up.T)


def losses(folder: Path, solutions: list[Solution]) -> list[float]:
    """Ten updates on all the solutions, of every weight or of the adapter that the last argument starts from."""
    model, head = transformers.AutoModelForCausalLM.from_pretrained(folder), torch.nn.Linear(HIDDEN, 1)
    head.weight.data.zero_()
    head.bias.data.zero_()
    body = list(model.model.parameters())
    if len(sys.argv) > 3:
        factors = {name: tensor.requires_grad_() for name, tensor in load_file(sys.argv[3]).items() if "lora" in name}
        for name in (name.removesuffix(".lora_A.weight") for name in factors if "lora_A" in name):
            adapt(model.get_submodule(name), factors[f"{name}.lora_A.weight"], factors[f"{name}.lora_B.weight"])
        body = list(factors.values())
    optimiser = torch.optim.AdamW(
        [{"params": body, "lr": 2e-3}, {"params": head.parameters(), "lr": 5e-3}], weight_decay=0
    )
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda done: min((done + 1) / 2, (10 - done) / 8))
    labels = torch.tensor([label["soft"] for one in solutions for label in one["labels"]["l"]])
    inputs, found = prompted(folder, solutions), []
    for _ in range(10):
        with torch.enable_grad():
            hidden = torch.cat([model.model(ids).last_hidden_state[0, ends] for ids, ends in inputs])
            loss = torch.nn.functional.binary_cross_entropy_with_logits(head(hidden)[:, 0], labels)
            torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_([*body, *head.parameters()], 0.5)
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
        found.append(loss.item())
    return found


def standardised(values: torch.Tensor) -> torch.Tensor:
    return (values - values.mean()) / (values.std(correction=0) + 1e-4)


def gae(rewards: torch.Tensor, values: torch.Tensor, gamma: float, lam: float) -> torch.Tensor:
    errors = rewards + gamma * torch.cat([values[1:], torch.zeros(1)]) - values
    discounts = (gamma * lam) ** torch.arange(len(errors))
    return torch.stack([(errors[start:] * discounts[: len(errors) - start]).sum() for start in range(len(errors))])


def ppo(folder: Path, episodes: list[Solution]) -> list[list[float]]:
    """Two iterations of three passes, with the estimator that the last argument names. Prompts have three tokens."""
    estimator, temperature, kl, clip, value_weight = sys.argv[3], 0.7, 0.2, 0.2, 0.5
    policy, frozen = (transformers.AutoModelForCausalLM.from_pretrained(folder) for _ in range(2))
    head = torch.nn.Linear(HIDDEN, 1)
    head.weight.data.zero_()
    head.bias.data.zero_()
    groups = [{"params": policy.parameters(), "lr": 3e-4}, {"params": head.parameters(), "lr": 5e-3}]
    optimiser = torch.optim.AdamW(groups, weight_decay=0)

    def forward(model: Any) -> tuple[torch.Tensor, torch.Tensor]:
        """Each written token's log-probability and value, over all the episodes."""
        hidden = torch.cat([model.model(torch.tensor([one["tokens"]])).last_hidden_state[0, 2:-1] for one in episodes])
        written = torch.tensor([token for one in episodes for token in one["tokens"][3:]])
        logs = (model.lm_head(hidden) / temperature).log_softmax(-1)
        return logs[torch.arange(len(written)), written], head(hidden)[:, 0]

    lengths = [len(one["rewards"]) for one in episodes]
    rewards = [torch.tensor(one["rewards"]) for one in episodes]
    totals = torch.stack([one.sum() for one in rewards]).reshape(2, 3)
    if estimator == "relative":
        for one, mean in zip(rewards, totals.mean(1).repeat_interleave(3), strict=True):
            one[-1] -= mean
    reference, _ = forward(frozen)
    found = []
    for _ in range(2):
        old, values = forward(policy)
        penalised = (torch.cat(rewards) - kl * (old - reference)).split(lengths)
        advantages = torch.cat([gae(*pair, 0.9, 0.95) for pair in zip(penalised, values.split(lengths), strict=True)])
        returns = advantages + values
        advantages = standardised(advantages)
        if estimator == "grpo":
            advantages = torch.cat([standardised(group) for group in totals]).repeat_interleave(torch.tensor(lengths))
        for _ in range(3):
            with torch.enable_grad():
                logs, values = forward(policy)
                ratio = (logs - old).exp()
                free, bounded = -advantages * ratio, -advantages * ratio.clamp(1 - clip, 1 + clip)
                policy_loss, value_loss = torch.maximum(free, bounded).mean(), ((values - returns) ** 2).mean() / 2
                if estimator == "grpo":
                    policy_loss = policy_loss + kl * ((reference - logs).exp() - (reference - logs) - 1).mean()
                    value_loss = torch.zeros(())
                (policy_loss + value_weight * value_loss).backward()
            norm = torch.nn.utils.clip_grad_norm_([*policy.parameters(), *head.parameters()], 0.5)
            optimiser.step()
            optimiser.zero_grad()
            found.append([float(one) for one in [policy_loss, value_loss, (bounded > free).float().mean(), norm / 10]])
    return found


def main() -> None:
    commands = [math_shepherd, rlhflow, qwen, skywork, trl, base, exported, losses, ppo]
    command = next(command for command in commands if command.__name__ == sys.argv[1].replace("-", "_"))
    torch.manual_seed(0)
    with torch.no_grad():
        print(json.dumps(command(Path(sys.argv[2]), [json.loads(line) for line in sys.stdin])))


if __name__ == "__main__":
    main()
