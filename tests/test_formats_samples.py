"""Files that the field's own tools wrote."""

import json

import numpy as np
import pytest
import pyttb
import scipy.io
from support import WORLD, whole

import parcpd
from parcpd.cli import main

equal = np.testing.assert_array_equal


@pytest.mark.parametrize(
    "name",
    ["amino_claus.mat", "amino_ttb_object.mat", "genten_amino_dense.txt",
     "genten_amino_sptensor0.txt"],
)  # fmt: skip
def test_amino(data, name):
    expected = scipy.io.loadmat(data / "amino_claus.mat")["X"]
    np.testing.assert_allclose(whole(parcpd.load(data / name)), expected, rtol=0, atol=1e-12)


def test_dorrit(data):
    dataset = scipy.io.loadmat(data / "dorrit_pls_dataset.mat")["EEM"][0, 0]
    kept = [indices.ravel() - 1 for indices in dataset["includ"][:, 0]]
    tensor = parcpd.load(data / "dorrit_pls_dataset.mat")
    assert tensor.shape == (23, 432, 18)
    equal(whole(tensor), dataset["data"][np.ix_(*kept)])
    samples, emission, excitation = parcpd.load(tensor.source, select=":,:233").axes
    assert samples.labels == dataset["label"][0, 0][kept[0]].tolist()
    assert (emission.name, emission.values) == ("Emission", list(range(250, 483)))
    assert excitation.values == list(range(230, 316, 5))


def test_plain_matlab_arrays(data, capsys):
    for name in "sugar.mat", "bread.mat":
        equal(whole(parcpd.load(data / name)), scipy.io.loadmat(data / name)["X"])
    assert [axis.name for axis in parcpd.load(data / "sugar.mat").axes] == [None, "EmAx", "ExAx"]
    pages = whole(parcpd.load(data / "mat73_array.mat"))
    equal(pages, np.dstack([[[1, 3], [4, 2]], [[1, 2], [3, 4]]]))
    assert main(["info", str(data / "sugar.mat"), "--json"]) == 0
    facts = json.loads(WORLD.bcast(capsys.readouterr().out))
    assert (facts["shape"], facts["missing"], facts["memory"]) == ([268, 53, 7], 4288, 795424)


def test_water(data):
    equal(whole(parcpd.load(data / "water_df.npy")), np.load(data / "water_df.npy"))


def test_toolbox_text(data):
    for name in "pyttb_tensor.tns", "pyttb_sptensor.tns", "genten_A_tensor.txt":
        equal(whole(parcpd.load(data / name)), pyttb.import_data(str(data / name)).double())
    expected = pyttb.import_data(str(data / "pyttb_ktensor.tns")).double()
    np.testing.assert_allclose(parcpd.load_model(data / "pyttb_ktensor.tns").to_array(), expected)
    weights, factors = parcpd.load_model(data / "genten_E_ktensor.txt")
    equal(weights, [1, 2])
    equal(factors[1], [[1, 2], [3, 4], [5, 6]])


@pytest.mark.parametrize(
    ("name", "shape", "bases"),
    [("splatt_small.tns", (2, 3, 2), 1), ("splatt_small4_zeroidx.tns", (2, 2, 3, 3), [1, 1, 1, 0])],
)
def test_splatt(data, name, shape, bases):
    expected = np.zeros(shape)
    for *indices, value in np.loadtxt(data / name):
        expected[tuple(np.array(indices, int) - bases)] += value
    equal(whole(parcpd.load(data / name)), expected)


def test_a_sparse_giant_is_refused_as_dense_but_can_be_cropped(data):
    with pytest.raises(parcpd.InputError, match=r"2425x10816x29567 float64 tensor \(6.2 TB\)"):
        parcpd.load(data / "splatt_med.tns", storage="dense")
    assert whole(parcpd.load(data / "splatt_med.tns", select=":1,200:201"))[0, 0, 11436] == 4
