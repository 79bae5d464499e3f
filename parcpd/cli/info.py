"""Show what is in a tensor or model file.

example:
  parcpd info model.npz
"""

from __future__ import annotations

import argparse
import json
import math
import zipfile
from pathlib import Path
from typing import Any

from parcpd.cli import common
from parcpd.errors import shape_text, size_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a tensor or model file")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(arguments: argparse.Namespace) -> None:
    world, path = common.world(), Path(arguments.file)
    facts = world.from_root(lambda: (_model if zipfile.is_zipfile(path) else _tensor)(path))
    if world.index == 0:
        print(json.dumps(facts) if arguments.json else _table(facts))


def _tensor(path: Path) -> dict[str, Any]:
    from parcpd.files import explained
    from parcpd.io.npy import read_header
    from parcpd.tensor.create import working_dtype

    with explained("read", path):
        stored = read_header(path)
    return {
        "kind": "tensor",
        "shape": stored.shape,
        "dtype": stored.dtype.name,
        "order": "F" if stored.fortran else "C",
        "memory": math.prod(stored.shape) * working_dtype(stored.dtype).itemsize,
    }


def _model(path: Path) -> dict[str, Any]:
    from parcpd.model_file import load_model

    model = load_model(path)
    facts = {"kind": "model", "shape": model.shape, "rank": model.rank}
    fit = {key: value for key, value in model.metadata.items() if key != "history"}
    return facts | {"weights": model.weights.tolist()} | fit


def _table(facts: dict[str, Any]) -> str:
    def text(key: str, value: Any) -> str:
        if key in ("shape", "grid"):
            return shape_text(value)
        if key == "memory":
            return size_text(value)
        if isinstance(value, dict):
            return ", ".join(
                f"{name}={text(name, v)}" for name, v in value.items() if v is not None
            )
        if isinstance(value, list):
            return " ".join(text("", v) for v in value[:12]) + " ..." * (len(value) > 12)
        return f"{value:.6g}" if isinstance(value, float) else str(value)

    return "\n".join(f"{key:12} {text(key, value)}" for key, value in facts.items())
