"""Exporting models, and loading them back."""

import csv

import numpy as np
import pytest
import pyttb
import scipy.io
from support import gaussian_factors

import parcpd
from parcpd import Axis, InputError
from parcpd.cli import main

pytestmark = pytest.mark.serial

LABELS = ["=1+1", "@x", "-é", "007", "'a", 'b,"c";\nd']
AXES = (Axis("+name", labels=LABELS), Axis("nm", [-1.5, 2, 3]), Axis())
MODEL = parcpd.CPModel([3, 1e-120], gaussian_factors((6, 3, 1), 2), AXES, {"rel_error": 0.5})
NAMES = ["m.npz", "m.model", "m.MAT", "m.tns", "m.csv"]


def assert_same(weights, factors):
    for own, expected in zip((weights, *factors), (MODEL.weights, *MODEL.factors), strict=True):
        np.testing.assert_array_equal(own, expected, strict=True)


@pytest.mark.parametrize("name", NAMES)
def test_exports_load_back(folder, name, capsys):
    MODEL.save(folder / name)
    loaded = parcpd.load_model(folder / name)
    assert_same(*loaded)
    assert loaded.axes == ((Axis(),) * 3 if name == "m.tns" else AXES)
    assert main(["info", str(folder / name)]) == 0
    assert "6x3x1" in capsys.readouterr().out
    assert main(["reconstruct", str(folder / name), "-o", str(folder / "x.npy")]) == 0
    np.testing.assert_allclose(np.load(folder / "x.npy"), MODEL.to_pyttb().double())


@pytest.mark.parametrize("name", NAMES)
def test_a_cut_export_is_refused_or_whole(folder, name):
    MODEL.save(folder / name)
    content = (folder / name).read_bytes()
    for keep in range(len(content) - 3, 0, -3):
        (folder / name).write_bytes(content[:keep])
        try:
            loaded = parcpd.load_model(folder / name)
        except InputError as error:
            assert name in str(error)
        else:  # a MAT file cut between two variables
            assert_same(*loaded)


def test_pyttb_and_scipy_read_exports(folder):
    MODEL.save(folder / "m.tns")
    ktensor = pyttb.import_data(str(folder / "m.tns"))
    assert_same(ktensor.weights, ktensor.factor_matrices)
    MODEL.save(folder / "m.mat")
    variables = scipy.io.loadmat(folder / "m.mat")
    assert_same(variables["weights"][:, 0], variables["factors"][:, 0])


def test_a_tensor_toolbox_object_loads(folder):
    cell = np.array([*MODEL.factors, None], object)[:-1]
    fields = np.array([[(MODEL.weights, cell)]], [("lambda", object), ("u", object)])
    scipy.io.savemat(folder / "m.mat", {"M": scipy.io.matlab.MatlabObject(fields, "ktensor")})
    assert_same(*parcpd.load_model(folder / "m.mat"))


def test_labels_stay_text_in_a_spreadsheet(folder):
    MODEL.save(folder / "m.csv")
    with open(folder / "m.csv", encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["label"] for row in rows[:5]] == ["'=1+1", "'@x", "'-é", "'007", "''a"]
    assert rows[0]["name"] == "'+name"


@pytest.mark.parametrize("name", ["m.npy", "m.H5", "m.nc", "m.zarr"])
def test_tensor_formats_are_refused(folder, name):
    with pytest.raises(InputError, match="is for tensors"):
        MODEL.save(folder / name)
    assert not list(folder.iterdir())
