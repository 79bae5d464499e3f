"""Show what is in a tensor or model file.

example:
  parcpd info model.npz
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import Any

from parcpd.base.text import shape_text, size_text
from parcpd.cli import common

VALUES_SHOWN = 12


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a tensor or model file")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("-q", "--quiet", action="store_true", help="print no progress")
    common.add_reading_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    world = common.world()
    facts = world.from_root(lambda: _facts(Path(arguments.file), common.reading_options(arguments)))
    return common.answer(json.dumps(facts) if arguments.json else _table(facts))


def _facts(path: Path, options: dict[str, Any]) -> dict[str, Any]:
    from parcpd.io.contents import describe
    from parcpd.io.stored import HoldsModel

    try:
        return describe(path, **options)
    except HoldsModel:
        if options:
            raise
        return _model(path)


def _model(path: Path) -> dict[str, Any]:
    from parcpd.io.models import load_model

    model = load_model(path)
    facts = {"kind": "model", "shape": model.shape, "rank": model.rank}
    fit = {key: value for key, value in model.metadata.items() if key != "history"}
    if "validation" in fit:
        fit["validation"] = {k: v for k, v in fit["validation"].items() if k != "intervals"}
    return facts | {"weights": model.weights.tolist()} | fit


def _table(facts: dict[str, Any]) -> str:
    rows = (f"{key:12} {_text(key, value)}" for key, value in facts.items() if value is not None)
    return "\n".join(rows)


def _text(key: str, value: Any) -> str:
    if key in ("shape", "stored_shape", "grid"):
        return shape_text(value)
    if key == "variables":
        rows = (f"{v['name']}: {shape_text(v['shape'])} {v['dtype']}" for v in value)
        return f"\n{'':13}".join(rows)
    if key == "memory":
        return size_text(value)
    if isinstance(value, dict):
        return ", ".join(f"{name}={_text(name, v)}" for name, v in value.items() if v is not None)
    if isinstance(value, list):
        shown = " ".join(_text("", v) for v in value[:VALUES_SHOWN])
        return f"{shown} ..." if len(value) > VALUES_SHOWN else shown
    return f"{value:.6g}" if isinstance(value, float) else str(value)
