"""Colours for the indices of one mode, from a fact about each, such as a patient's group."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from parcpd.analysis.figures.canvas import FAINT, plain
from parcpd.base.errors import InputError
from parcpd.base.text import abridged
from parcpd.model.axis import coordinate_from, mode_name, mode_number
from parcpd.model.cp_model import CPModel

# Okabe and Ito's, which colour-blind readers can tell apart, and then some more.
PALETTE = (
    "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9",
    "#000000", "#882255", "#999933", "#332288", "#44aa99", "#ddcc77",
)  # fmt: skip
MOST_NUMBERED_GROUPS = 6  # more distinct numbers are taken as a scale
UNKNOWN = "unknown"


@dataclass(frozen=True)
class Colouring:
    title: str
    facts: list[Any]  # for each index; None where nothing is known

    @property
    def groups(self) -> list[Any]:
        return sorted({fact for fact in self.facts if fact is not None})

    @property
    def is_scale(self) -> bool:
        groups = self.groups
        return len(groups) > MOST_NUMBERED_GROUPS and not isinstance(groups[0], str)

    def order(self) -> list[int]:
        """The indices, group by group."""
        places = {group: place for place, group in enumerate(self.groups)}
        return sorted(range(len(self.facts)), key=lambda i: places.get(self.facts[i], len(places)))

    def colours(self) -> list[Any]:
        if self.is_scale:
            scale = self._scale()
            return [FAINT if fact is None else scale.to_rgba(fact) for fact in self.facts]
        by_group = dict(zip(self.groups, PALETTE, strict=False))
        return [by_group.get(fact, FAINT) for fact in self.facts]

    def explain(self, figure: Any, panels: list[Any]) -> None:
        """Add a colour bar, or a legend above the column's top panel."""
        from matplotlib.patches import Patch

        if self.is_scale:
            bar = figure.colorbar(self._scale(), ax=panels, location="top", aspect=30, shrink=0.8)
            bar.set_label(plain(self.title, 40), parse_math=False)
            return
        names = {
            colour: plain(f"{g:g}" if isinstance(g, float) else str(g), 20)
            for g, colour in zip(self.groups, PALETTE, strict=False)
        }
        names |= {FAINT: UNKNOWN} if None in self.facts else {}
        legend = panels[0].legend(
            [Patch(color=colour) for colour in names],
            names.values(),
            title=plain(self.title, 40) or None,
            loc="lower center",
            bbox_to_anchor=(0.5, 1),
            ncols=max(1, min(len(names), 36 // (4 + max(map(len, names.values()))))),
            frameon=False,
            fontsize=8,
            title_fontsize=8,
            handlelength=0.9,
            columnspacing=1,
        )
        for text in (*legend.get_texts(), legend.get_title()):
            text.set_parse_math(False)

    def _scale(self) -> Any:
        from matplotlib.cm import ScalarMappable
        from matplotlib.colors import Normalize

        return ScalarMappable(Normalize(self.groups[0], self.groups[-1]), "viridis")


def colourings(model: CPModel, color_by: Any) -> dict[int, Colouring]:
    """By mode. `color_by` is as for `plot`."""
    if color_by is None:
        return {}
    if isinstance(color_by, str):
        found = _by_coordinate(model, color_by)
    elif isinstance(color_by, Mapping):
        modes = {
            mode_number(model.axes, mode, "color_by"): facts for mode, facts in color_by.items()
        }
        found = {mode: _by_facts(model, mode, facts) for mode, facts in modes.items()}
    else:
        raise InputError(
            f"color_by must name a coordinate, or map a mode to its groups; got {color_by!r:.60}"
        )
    for mode, colouring in found.items():
        if not colouring.is_scale and len(colouring.groups) > len(PALETTE):
            raise InputError(
                f"{mode_name(model.axes, mode)} has {len(colouring.groups)} groups, but only "
                f"{len(PALETTE)} colours can be told apart; merge some"
            )
    return found


def _by_coordinate(model: CPModel, name: str) -> dict[int, Colouring]:
    coordinates = [axis.coordinates or {} for axis in model.axes]
    if found := {k: Colouring(name, c[name]) for k, c in enumerate(coordinates) if name in c}:
        return found
    known = [repr(key) for each in coordinates for key in each]
    hint = f"there are {abridged(known, 8)}" if known else "give the groups as {mode: labels}"
    raise InputError(f"the model has no secondary coordinate {name!r}; {hint}")


def _by_facts(model: CPModel, mode: int, facts: Any) -> Colouring:
    """A dict or a Series goes by label, unless the mode or the Series has none."""
    axis, length, name = model.axes[mode], model.shape[mode], mode_name(model.axes, mode)
    title = getattr(facts, "name", None)
    if isinstance(facts, str):
        title, facts = facts, (axis.coordinates or {}).get(facts, ())
    facts = facts.to_series() if hasattr(facts, "dims") else facts
    if hasattr(facts, "items") and type(getattr(facts, "index", None)).__name__ != "RangeIndex":
        by_name = {f"{k:.8g}" if isinstance(k, float) else str(k): v for k, v in facts.items()}
        names = list(map(axis.index_name, range(length)))
        absent = [n for n in names if n not in by_name]
        if absent and (axis.labels or axis.values or len(by_name) != length):
            raise InputError(f"color_by gives no group for {abridged(absent, 5)} of {name}")
        facts = list(by_name.values()) if absent else [by_name[n] for n in names]
    if np.shape(facts) != (length,):
        raise InputError(f"color_by needs one group for each of the {length} indices of {name}")
    return Colouring(
        title if isinstance(title, str) and not title.isdecimal() else "", coordinate_from(facts)
    )
