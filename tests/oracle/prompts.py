"""The prompts' ids by transformers 4, for tiny tokenizers with each family's quirks. See tests/it/prompts.rs.

Usage: prompts.py, with one solution as JSON on stdin. It writes a folder for each family, and prints each folder's form
and its prompts' ids: one prompt for no steps, and one for each step but the last.
"""

import io
import json
import sys
from pathlib import Path
from typing import Any

import sentencepiece
import tokenizers
import transformers
from tokenizers import AddedToken, Regex, decoders, models, normalizers, pre_tokenizers, processors, trainers

EXAMPLE = ("What is 12 + 30?", "12 + 30 = 42.\nThe answer is: 42")
CHAT_ML = (
    "{% for m in messages %}{% if loop.first and m.role != 'system' %}"
    "<|im_start|>system\nYou are helpful.<|im_end|>\n{% endif %}"
    "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
MASKED_CHAT_ML = CHAT_ML.replace("{{ m.content }}", "{%- generation %}{{ m.content }}{% endgeneration -%}")
LLAMA_3 = (
    "{{- bos_token }}{% for m in messages %}<|start_header_id|>{{ m.role }}<|end_header_id|>\n\n"
    "{{ m.content | trim }}<|eot_id|>{% endfor %}"
    "{% if add_generation_prompt %}<|start_header_id|>assistant<|end_header_id|>\n\n{% endif %}"
)
DEEPSEEK = (
    "{{ bos_token }}{% for m in messages %}{% if m.role == 'user' %}{{ 'User: ' + m.content + '\n\n' }}"
    "{% else %}{{ 'Assistant: ' + m.content + eos_token }}{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}Assistant:{% endif %}"
)
INSTRUCT = (
    "{{ bos_token }}{% for m in messages %}{% if m.role == 'user' %}[INST] {{ m.content }} [/INST]"
    "{% else %}{{ m.content + eos_token }}{% endif %}{% endfor %}"
)
PHI = (
    "{% for m in messages %}<|{{ m.role }}|>\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>\n{% endif %}"
)
QWEN_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
QWEN_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


class Builder:
    """Writes one family's files. Every vocabulary is trained on the very text that it is tested on."""

    def __init__(self, name: str, corpus: list[str]) -> None:
        self.folder = Path(name)
        self.folder.mkdir()
        self.corpus = corpus

    def write(self, name: str, **fields: Any) -> None:
        (self.folder / name).write_text(json.dumps(fields))

    def byte_level(self, special: list[Any]) -> tokenizers.Tokenizer:
        tokenizer = tokenizers.Tokenizer(models.BPE())
        tokenizer.normalizer = normalizers.NFC()
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
            [
                pre_tokenizers.Split(Regex(QWEN_WORDS), "isolated"),
                pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
            ]
        )
        tokenizer.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(vocab_size=340, initial_alphabet=alphabet, show_progress=False)
        tokenizer.train_from_iterator(self.corpus, trainer)
        tokenizer.add_special_tokens(special)
        return tokenizer

    def save(self, tokenizer: tokenizers.Tokenizer) -> None:
        tokenizer.save(str(self.folder / "tokenizer.json"))

    def sentencepiece(self) -> int:
        """Gives the number of pieces."""
        file = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(self.corpus),
            model_writer=file,
            model_type="bpe",
            vocab_size=340,
            byte_fallback=True,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            minloglevel=2,
        )
        (self.folder / "tokenizer.model").write_bytes(file.getvalue())
        return 340


def described(tokenizer: tokenizers.Tokenizer) -> dict[int, Any]:
    """The `added_tokens_decoder` of a tokenizer_config.json."""
    return {index: token.__getstate__() for index, token in tokenizer.get_added_tokens_decoder().items()}


def qwen(files: Builder, eos: str, chat: str = CHAT_ML) -> tokenizers.Tokenizer:
    tokenizer = files.byte_level(QWEN_TOKENS)
    files.save(tokenizer)
    files.write("config.json", model_type="qwen2", eos_token_id=tokenizer.token_to_id(eos))
    files.write(
        "tokenizer_config.json",
        tokenizer_class="Qwen2Tokenizer",
        added_tokens_decoder=described(tokenizer),
        add_bos_token=False,
        bos_token=None,
        eos_token=eos,
        chat_template=chat,
    )
    return tokenizer


def qwen_instruct(files: Builder) -> str:
    qwen(files, "<|im_end|>")
    return "chat"


def qwen_base(files: Builder) -> str:
    """It has its chat sibling's template, and another end token."""
    qwen(files, "<|endoftext|>")
    return "plain"


def generation_tags(files: Builder) -> str:
    qwen(files, "<|im_end|>", MASKED_CHAT_ML)
    return "chat"


def vocab_and_merges(files: Builder) -> str:
    qwen(files, "<|im_end|>").model.save(str(files.folder))
    (files.folder / "tokenizer.json").unlink()
    return "chat"


def llama_3(files: Builder, **config: Any) -> None:
    """Its post-processor adds BOS."""
    bos = "<|begin_of_text|>"
    tokenizer = files.byte_level([bos, "<|end_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"])
    tokenizer.post_processor = processors.TemplateProcessing(
        single=f"{bos} $A", special_tokens=[(bos, tokenizer.token_to_id(bos))]
    )
    files.save(tokenizer)
    files.write("tokenizer_config.json", tokenizer_class="PreTrainedTokenizerFast", **config)


def llama_3_base(files: Builder) -> str:
    llama_3(files, bos_token="<|begin_of_text|>", eos_token="<|end_of_text|>")
    return "plain"


def llama_3_instruct(files: Builder) -> str:
    llama_3(files, bos_token="<|begin_of_text|>", eos_token="<|eot_id|>", chat_template=LLAMA_3)
    return "chat"


def bos_only_in_the_map(files: Builder) -> str:
    llama_3(files, chat_template=LLAMA_3)
    files.write("special_tokens_map.json", bos_token="<|begin_of_text|>", eos_token="<|eot_id|>")
    return "chat"


def deepseek(files: Builder, **config: Any) -> None:
    """It asks for BOS in its config, and has no post-processor to add it."""
    names = {"bos_token": "<｜begin▁of▁sentence｜>", "eos_token": "<｜end▁of▁sentence｜>"}
    files.save(files.byte_level([AddedToken(text, normalized=True) for text in names.values()]))
    named = {name: {"__type": "AddedToken", "content": text, "normalized": True} for name, text in names.items()}
    files.write(
        "tokenizer_config.json",
        tokenizer_class="LlamaTokenizerFast",
        add_bos_token=True,
        unk_token=None,
        **named,
        **config,
    )


def deepseek_base(files: Builder) -> str:
    deepseek(files)
    return "plain"


def deepseek_instruct(files: Builder) -> str:
    deepseek(files, chat_template=DEEPSEEK)
    return "chat"


def llama_2(files: Builder, **config: Any) -> int:
    names = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    files.write("tokenizer_config.json", tokenizer_class="LlamaTokenizer", **(names | config))
    return files.sentencepiece()


def llama_2_base(files: Builder) -> str:
    llama_2(files)
    return "plain"


def mistral_base(files: Builder) -> str:
    llama_2(files, legacy=False, add_bos_token=True)
    return "plain"


def mistral_instruct(files: Builder) -> str:
    llama_2(files, legacy=False, chat_template=INSTRUCT)
    return "chat"


def added_tokens_beside_sentencepiece(files: Builder) -> str:
    pieces = llama_2(files, legacy=True, eos_token="<|im_end|>", chat_template=CHAT_ML)
    files.write("added_tokens.json", **{"<|im_end|>": pieces, "<|im_start|>": pieces + 1})
    files.write("special_tokens_map.json", eos_token="<|im_end|>", additional_special_tokens=["<|im_start|>"])
    return "chat"


def tokens_that_strip_white_space(files: Builder) -> str:
    """As Phi-3's do."""
    tokenizer = files.byte_level([AddedToken(text, rstrip=True) for text in ["<|user|>", "<|assistant|>", "<|end|>"]])
    files.save(tokenizer)
    files.write(
        "tokenizer_config.json",
        tokenizer_class="PreTrainedTokenizerFast",
        added_tokens_decoder=described(tokenizer),
        eos_token="<|end|>",
        chat_template=PHI,
    )
    return "chat"


FAMILIES = [
    qwen_instruct,
    qwen_base,
    generation_tags,
    vocab_and_merges,
    llama_3_base,
    llama_3_instruct,
    bos_only_in_the_map,
    deepseek_base,
    deepseek_instruct,
    llama_2_base,
    mistral_base,
    mistral_instruct,
    added_tokens_beside_sentencepiece,
    tokens_that_strip_white_space,
]


def prompt_ids(folder: Path, form: str, problem: str, prefixes: list[str]) -> list[list[int]]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    if form == "plain":
        opening = f"Problem: {EXAMPLE[0]}\nSolution:\n{EXAMPLE[1]}\n\nProblem: {problem}\nSolution:\n"
        return [tokenizer.encode(opening + prefix) for prefix in prefixes]
    turns = [("user", EXAMPLE[0]), ("assistant", EXAMPLE[1]), ("user", problem)]
    messages = [{"role": role, "content": content} for role, content in turns]
    opening = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    return [tokenizer.encode(opening + prefix, add_special_tokens=False) for prefix in prefixes]


def main() -> None:
    solution = json.load(sys.stdin)
    problem, steps = solution["problem"], solution["steps"]
    prefixes = ["".join(f"{step}\n" for step in steps[:count]) for count in range(len(steps))]
    found = {}
    for family in FAMILIES:
        files = Builder(family.__name__, [problem, *steps, *EXAMPLE, "Problem: Solution: system user assistant"])
        form = family(files)
        found[family.__name__] = {"form": form, "prompts": prompt_ids(files.folder, form, problem, prefixes)}
    print(json.dumps(found))


if __name__ == "__main__":
    main()
