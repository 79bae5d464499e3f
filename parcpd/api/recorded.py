"""The options of a model's own fit, for the calls that judge it or fit it again."""

from __future__ import annotations

import os
from typing import Any

from parcpd.api.constraints import OWN
from parcpd.api.masks import GIVEN
from parcpd.base.errors import InputError
from parcpd.model.cp_model import CPModel
from parcpd.parallel.group import Group


def recorded_option(model: CPModel, name: str) -> Any:
    """The loss, with any threshold that the fit found, or the constraints."""
    if name == "loss":
        recorded = model.metadata.get("loss", "gaussian")
    else:
        recorded = model.metadata.get("options", {}).get(name)
    if f"'{OWN}:" not in repr(recorded):
        return recorded
    if name not in model.own_options:
        raise InputError(
            f"the model was fitted with your own {name}, which a saved model does not hold; give "
            f"it back with model.own_options[{name!r}] = ..."
        )
    return model.own_options[name]


def recorded_weights(model: CPModel, given: Any, group: Group) -> Any:
    """Collective: the `given` entry weights, or else the file that the fit took its own from."""
    recorded = model.metadata.get("options", {}).get("entry_weights")
    if given is not None or recorded is None:
        return given
    if recorded == GIVEN or not group.from_root(lambda: os.path.exists(recorded)):
        lost = "came from no file" if recorded == GIVEN else f"are no longer in {recorded}"
        raise InputError(
            f"the fit's entry weights {lost}; pass them as entry_weights (--entry-weights)"
        )
    return recorded
