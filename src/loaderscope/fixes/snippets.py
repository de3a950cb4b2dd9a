"""The code to paste, in the language of whoever builds the loader."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import NamedTuple

from loaderscope.fixes.registry import FixSpec
from loaderscope.model import words


class Names(NamedTuple):
    """What the user's script calls things."""

    loader: str = "loader"
    dataset: str = "dataset"


def snippet(
    specs: Sequence[FixSpec], framework: str | None = None, names: Names | None = None, by_hand: Sequence[str] = ()
) -> str:
    if not specs:
        return ""
    names = names or Names()
    if framework == "transformers":
        lines = _for_transformers(specs, names)
    else:
        where = {
            "lightning": ["# Where the DataLoader is built, such as in train_dataloader():"],
            "accelerate": [f"# Before accelerator.prepare({names.loader}):"],
        }
        lines = [*where.get(framework or "", []), f"{names.loader} = {_call(names.loader, specs)}"]
    if any("loaderscope." in line for line in lines):
        lines = ["import loaderscope", "", *lines]
    if by_hand:
        lines += ["", "# Or by hand:", *(f"#   {line}" for line in by_hand)]
    return "\n".join(map(words.printable, lines))


def _for_transformers(specs: Sequence[FixSpec], names: Names) -> list[str]:
    on_dataset = [spec for spec in specs if not spec.entry.needs_loader]
    arguments = [spec for spec in specs if spec.entry.training_argument]
    on_loader = [spec for spec in specs if spec not in on_dataset + arguments]
    lines = []
    if on_dataset:
        lines += ["# Before the Trainer is built:", f"{names.dataset} = {_call(names.dataset, on_dataset)}"]
    if arguments:
        written = ", ".join(f"{spec.entry.training_argument}={_literal(spec)}" for spec in arguments)
        lines += ["# Add to your TrainingArguments:", f"args = TrainingArguments(..., {written})"]
    if on_loader:
        lines += [
            "# Before trainer.train():",
            "build_loader = trainer.get_train_dataloader",
            f"trainer.get_train_dataloader = lambda: {_call('build_loader()', on_loader)}",
        ]
    return lines


def _call(subject: str, specs: Sequence[FixSpec]) -> str:
    return f"loaderscope.fix({subject}, {', '.join(json.dumps(str(spec), ensure_ascii=False) for spec in specs)})"


def _literal(spec: FixSpec) -> str:
    return f'"{spec.argument}"' if spec.entry.argument == "choice" else spec.argument or "True"
