"""Models and masks whose files have the data's indices in another order."""

import numpy as np
import pytest
from support import distance, gaussian_factors, whole

import parcpd
from parcpd import Axis, CPModel, InputError

AXES = (
    Axis("day", [1.0, 2.0, 3.0, 4.0, 5.0]),
    Axis("lat", [0.5, 0.4, 0.3, 0.2, 0.1]),
    Axis("metal", labels=["Zn", "Al", "Cu", "Fe"]),
)
MODEL = CPModel(None, gaussian_factors((5, 5, 4), 2), AXES)
A, B, C = MODEL.factors
SORTED = CPModel(
    None,
    [A, B[::-1], C[[1, 2, 3, 0]]],
    [
        AXES[0],
        Axis("lat", np.float32([0.1, 0.2, 0.3, 0.4, 0.5]).tolist()),
        Axis("metal", labels=["Al", "Cu", "Fe", "Zn"]),
    ],
)


def with_axes(*axes):
    return CPModel(None, MODEL.factors, axes)


def mask_with(*axes):
    return parcpd.reconstruct(CPModel(None, [np.ones((n, 1)) for n in MODEL.shape], axes))


def test_a_model_takes_the_order_of_the_data():
    data = parcpd.reconstruct(SORTED)
    scored = parcpd.cp(data, 2, init=MODEL, fixed_modes=[1, 2])
    assert distance(scored.model, SORTED) < 1e-10
    assert scored.model.axes == SORTED.axes
    assert np.max(parcpd.slice_errors(data, MODEL)[0]) < 1e-12
    assert parcpd.factor_match_score(MODEL, SORTED) == pytest.approx(1)


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ((AXES[1], AXES[0], AXES[2]), "is mode . of the m.*, but mode . of the data"),
        ((*AXES[:2], Axis(labels=["Cu", "Fe", "Al", "Ni"])), r"labels of mode 2 \(metal\)"),
        ((AXES[0], Axis("lat", [0.2, 0.3, 0.4, 0.5, 0.6]), AXES[2]), r"values of mode 1 \(lat\)"),
    ],
)
def test_what_no_order_can_match_is_refused(axes, message):
    data, model = parcpd.reconstruct(MODEL), with_axes(*axes)
    with pytest.raises(InputError, match=message):
        parcpd.cp(data, 2, init=model, fixed_modes=[1, 2])
    with pytest.raises(InputError, match=message):
        parcpd.diagnose(model, data)
    with pytest.raises(InputError, match=message):
        parcpd.cp(data, 2, mask=mask_with(*axes))
    assert parcpd.cp(data, 2, init=model).rel_error < 1e-10  # any start is allowed


def test_a_mask_in_another_order_is_refused(folder):
    parcpd.save(folder / "mask.h5", mask_with(AXES[0], SORTED.axes[1], AXES[2]))
    with pytest.raises(InputError, match="mode 1 in different orders"):
        parcpd.cp(parcpd.reconstruct(MODEL), 2, mask=folder / "mask.h5")


def test_other_names_and_numbering_are_matched_by_position():
    axes = Axis("t", [0.0, 1.0, 2.0, 3.0, 4.0]), Axis(), Axis("element")
    data, options = (
        parcpd.reconstruct(MODEL),
        {"fixed_modes": [0, 2], "mask": mask_with(*axes[:2], Axis())},
    )
    assert parcpd.cp(data, 2, init=with_axes(*axes), **options).rel_error < 1e-10


def test_a_mask_with_other_labels_is_refused(folder):
    data, mask = parcpd.reconstruct(MODEL), mask_with(*AXES[:2], Axis(labels=list("abcd")))
    parcpd.save(folder / "mask.h5", mask)
    with pytest.raises(InputError, match="differ in the labels of mode 2"):
        parcpd.cp(data, 2, mask=folder / "mask.h5")
    assert parcpd.cp(data, 2, mask=whole(mask), init=MODEL).rel_error < 1e-10  # by position
