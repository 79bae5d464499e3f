"""Models to and from TensorLy, TLViz and pyttb."""

import numpy as np
import pytest
from support import full, gaussian_factors, low_rank, true_error

import parcpd

pytestmark = pytest.mark.serial
ARRAY = low_rank((7, 8, 9), 3, noise=0.1)


@pytest.fixture(scope="module")
def model():
    return parcpd.cp(ARRAY, 3).model


def test_tensorly_continues_our_fit_and_we_continue_its(model):
    from tensorly.decomposition import parafac

    before = full(model.factors, model.weights)
    theirs = parafac(ARRAY, 3, init=model.to_tensorly(), n_iter_max=3)
    np.testing.assert_array_equal(full(model.factors, model.weights), before)
    assert parcpd.factor_match_score(model, theirs) > 0.9999
    start = parcpd.cp(ARRAY, 3, init=theirs, max_sweeps=0)
    assert start.rel_error == pytest.approx(true_error(ARRAY, theirs))


def test_pyttb_continues_our_fit_and_we_diagnose_its(model):
    import pyttb

    theirs, _, output = pyttb.cp_als(pyttb.tensor(ARRAY), 3, init=model.to_pyttb(), printitn=0)
    assert parcpd.factor_match_score(model, theirs) > 0.9999
    assert parcpd.diagnose(theirs, ARRAY)["error"].value == pytest.approx(1 - output["fit"])


def test_tlviz_gives_the_same_diagnostics(model):
    import tlviz

    for ours in model, parcpd.cp(ARRAY, 4, max_sweeps=30).model:
        expected = tlviz.model_evaluation.core_consistency(ours.to_tensorly(), ARRAY)
        assert 100 - parcpd.core_consistency(ARRAY, ours) == pytest.approx(100 - expected, 1e-5)
    other = parcpd.CPModel(None, gaussian_factors(ARRAY.shape, 3))
    expected = tlviz.factor_tools.factor_match_score(model, other, consider_weights=False)
    assert parcpd.factor_match_score(model, other, weights=False) == pytest.approx(expected)


def test_labelled_tlviz_factors_keep_their_labels(model, folder):
    import tlviz
    import xarray

    coords = {"site": list("abcdefg"), "nm": np.arange(300, 308), "day": np.arange(9) / 2}
    labelled = tlviz.postprocessing.postprocess(
        model.to_tensorly(), xarray.DataArray(ARRAY, coords, list(coords))
    )
    parcpd.CPModel(*labelled).save(folder / "m.npz")
    back = parcpd.load_model(folder / "m.npz")
    np.testing.assert_allclose(back.to_array(), full(model.factors, model.weights), atol=1e-12)
    assert back.axes[0] == parcpd.Axis("site", labels=list("abcdefg"))
    assert back.axes[1] == parcpd.Axis("nm", values=list(range(300, 308)))
    assert parcpd.figures(labelled)["factor_2"].axes[0].get_xlabel() == "day"
