"""Text as people save it, and properties of the parsers that are our own."""

import contextlib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from writers import WRITERS

import parcpd
from parcpd import Axis, InputError
from parcpd.io.formats import csv_columns

pytestmark = pytest.mark.serial

equal = np.testing.assert_array_equal
TABLE = "site,nm,value\nb é,10,1.5\nb é,9,2.5\na,10,-3\na,9,NA\n"
EXPECTED = [[2.5, 1.5], [np.nan, -3]]
OURS = ["dense.tns", "sparse.tns", "frostt.tns", "long.csv", "genten.dat", "planc.tns"]
TENSORS = arrays(
    float,
    array_shapes(min_dims=2, max_dims=4, max_side=3),
    elements=st.floats(allow_nan=False, allow_infinity=False).filter(bool),
)


def load(folder, name, text, **options):
    (folder / name).write_bytes(text.encode())
    return parcpd.load(folder / name, **options)


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        TABLE.replace("\n", "\r"),
        TABLE.replace(",", ";").replace(".", ","),
        TABLE.replace(",", "\t").replace("NA", ""),
        TABLE.replace(",", " , "),
        "Run 3, March\n\n" + TABLE.replace("\n", "\n\n"),
        "Run 3,,,\n,,,\n" + TABLE.replace("\n", ",\n,,,\n"),
        TABLE.rstrip(),
        TABLE.replace("b é", ' "b é"'),
        TABLE.removesuffix("\na,9,NA\n"),
        "# exported today, by us, v2, final\n# units: mg\n" + TABLE,
        '"site" "nm" "value"\n"1" "b é" 10 1.5\n"2" "b é" 9 2.5\n"3" "a" 10 -3\n',
        ",site,nm,value\n0,b é,10,1.5\n1,b é,9,2.5\n0,a,10,-3\n",
        TABLE.replace("é", "e\u0301", 1).replace("-", "\u2212"),
        TABLE.replace("\n", ",checked\n"),
        ",site,nm,value\n0,b é,10,1.5\n1,b é,9,2.5\n2,a,10,-3\n",
        "site\tnm\tvalue\n1\tb é\t10\t1.5\n2\tb é\t9\t2.5\n3\ta\t10\t-3\n",
        "Value,site,nm\n1.5,b é,10\n2.5,b é,9\n-3,a,10\n",
        "site,nm,0\nb é,10,1.5\nb é,9.0,2.5\na,1e1,-3\n",
    ],
)
@pytest.mark.parametrize("arrow_from", [0, 10**9])
def test_tables_as_people_save_them(folder, text, arrow_from, monkeypatch):
    monkeypatch.setattr(csv_columns, "ARROW_FROM_BYTES", arrow_from)
    tensor = load(folder, "x.CSV", text)
    equal(tensor.block, EXPECTED)
    assert tensor.axes == (Axis("site", labels=["b é", "a"]), Axis("nm", [9, 10]))


@pytest.mark.parametrize(
    "describe",
    [
        lambda t: t.assign(group=t["sample"] // 3),
        lambda t: t.assign(name=t["sample"].map("abcdef".__getitem__), blue=t["nm"] > 0.25),
        lambda t: t.assign(nm=t["nm"].where(t["sample"] > 0, t["nm"].astype("f4").astype("f8"))),
    ],
)
def test_descriptions_and_rounded_labels_add_no_indices(folder, describe):
    array = np.random.default_rng(0).random((6, 4, 3))
    index = pd.MultiIndex.from_product([range(6), [0.1, 0.2, 0.3, 0.4], list("xyz")])
    table = pd.Series(array.ravel(), index.set_names(["sample", "nm", "k"]), name="value")
    tensor = load(folder, "x.csv", describe(table.reset_index()).to_csv(index=False))
    equal(tensor.block, array)
    assert tensor.axes[1].values == [0.1, 0.2, 0.3, 0.4]
    if "group" in describe(table.reset_index()):
        assert tensor.axes[0].coordinates == {"group": [0, 0, 0, 1, 1, 1]}


def test_numbering_past_nine_is_not_a_decimal(folder):
    plots = [f"2.{n}" for n in range(1, 22)]
    rows = [f"{plot},{k},{n}.5\n" for n, plot in enumerate(plots) for k in range(2)]
    assert load(folder, "x.csv", "".join(["plot,k,value\n", *rows])).axes[0].labels == plots
    sparse = "".join(["plot,k,value\n", *rows[1:19], *rows[20:]])  # 2.1 and 2.10 do not clash
    with pytest.raises(InputError, match=r"both '2.1' and '2.10'.*--modes plot,k"):
        load(folder, "x.csv", sparse)
    assert load(folder, "x.csv", sparse, shape=(21, 2)).axes[0].labels == plots


@pytest.mark.parametrize("steps", [10, 100])
def test_exports_with_different_padding_share_their_labels(folder, steps):
    forms = enumerate(["g", ".2f"])
    rows = [f"{n / steps:{form}},{k},{n}.5\n" for k, form in forms for n in range(1, steps)]
    assert load(folder, "x.csv", "".join(["dose,k,value\n", *rows])).shape == (steps - 1, 2)


@pytest.mark.parametrize("flags", [["flag"], ["flag", "checked"]])
def test_a_flag_is_not_taken_for_a_mode(folder, flags):
    table = pd.DataFrame(np.ndindex(4, 5, 6), columns=list("ijk")).assign(value=1.5)
    table[flags] = np.random.default_rng(0).choice(["ok", "suspect"], (len(table), len(flags)))
    with pytest.raises(InputError, match="'flag' does not look like a mode"):
        load(folder, "x.csv", table.to_csv(index=False))


def test_a_long_column_is_read_by_one_rule(folder):
    """pandas chooses types piece by piece, and only the last piece has a decimal comma."""
    values = np.r_[np.nan, np.zeros(149_998), 2.5].reshape(500, 300)
    rows = [f"{i}\t{j}\t{value:g}\n" for (i, j), value in np.ndenumerate(values)]
    equal(load(folder, "x.tsv", "".join(["i\tj\tv\n", *rows]).replace(".", ",")).block, values)


def test_a_key_for_two_other_columns_is_ambiguous(folder):
    rows = [f"{i // 2},{i % 2},s{i},{k},{i + k}.5\n" for i in range(6) for k in range(5)]
    with pytest.raises(InputError, match="either 'id' is a mode, or 'who' and 'day' are"):
        load(folder, "x.csv", "".join(["who,day,id,k,value\n", *rows]))


def test_a_table_with_two_measurements(folder):
    rows = [f"{i},{j},{i + j / 8},{i * j}.25" for i in range(3) for j in range(2)]
    text = "\n".join(["i,j,a,b", *rows, ""])
    with pytest.raises(InputError, match="'a' does not look like a mode"):
        load(folder, "x.csv", text)
    told = {"modes": ["i", "j"], "variable": "a"}
    equal(load(folder, "x.csv", text, **told).block, [[0, 0.125], [1, 1.125], [2, 2.125]])
    for gap in "2.25", "", "NA":
        holed = text.replace(",2.25", f",{gap}")
        with pytest.raises(InputError, match="--modes"):
            load(folder, "x.csv", holed, variable="a")
        assert load(folder, "x.csv", holed, **told).shape == (3, 2)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("x.csv", TABLE + "a,9.0,4\n", "site=a, nm=9 more than once"),
        ("x.csv", TABLE.partition("\n")[2], "needs a header"),
        ("x.csv", TABLE.replace("-3", "3 mg"), "'3 mg' is not a number"),
        ("x.csv", "i,j,value\n1,1,True\n1,2,2\n", "'True' is not a number"),
        ("x.csv", "id,a,b,c\nx,.1,.2,.3\ny,.4,.5,.6\nz,.7,.8,.9\n", "--modes"),
        ("x.csv", "i,j,n\n1,1,4\n2,2,1\n3,3,2\n1,2,1\n", "--unlisted zero"),
        ("x.csv", TABLE + "a,8", "last line is short"),
        ("x.csv", TABLE.replace("1.5", "1,5"), "no name"),
        ("x.csv", TABLE + "Total,,1\n", "no label"),
        ("x.csv", "i\tj\tv\n1\t1\t1,234\n", "fraction or thousands"),
        ("x.csv", "i;j;v\n1;1;1.234,5\n1;2;2.5\n", "both commas and points"),
        ("x.csv", "v,i,j\n.1,1,1\n.2,1,2\n.3,2,1\n.4,2,2\n", "--variable"),
        ("x.tns", "sptensor\n2\n3 3\n1\n1 2 5\n", "--index-base"),
        ("x.tns", "sptensor\n2\n3 3\n2\n0 2 5\n3 1 5\n", "outside the shape"),
        ("x.tns", "tensor\n2\n1 2\n1 2 3\n", "more than the 2"),
        ("x.tns", "tensor\n2\n1 2\n1,5 2\n", "decimal points"),
        ("x.tns", "tensor\n2\n1 2\n1_0 2\n", "not a number"),
        ("x.tns", "1 1.5 2\n", "not a whole number"),
        ("x.tns", "1 1 2\n1 2\n", "has 2 numbers"),
        ("x.tns", "1 1 2.125\n1 2 2.500\n2 2 3.1", "within its last number"),
        ("x.csv", "i,j,v\n1,1,.125\n1,2,.375\n2,1,.625\n2,2,.8", "within its last number"),
        ("x.csv", TABLE.replace("a,10", "A,10"), "both 'A' and 'a'"),
        ("x.csv", TABLE.replace("a,10", "a,n/a"), "'n/a' among numbers"),
        ("x.csv", TABLE.replace("a,10", "a,NaN"), "NaN. among numbers"),
        ("x.txt", "1 1 2\n2 2 3\n", "--format"),
    ],
)
def test_ambiguous_and_bad_text(folder, name, text, message):
    with pytest.raises(InputError, match=message):
        load(folder, name, text)


@pytest.mark.parametrize(
    ("opening", "options", "place"),
    [
        ("sptensor", {"index_base": 0}, (1, 2)),
        ("sptensor", {"index_base": 1}, (0, 1)),
        ("\ufeffMy data\n// a note\nsptensor indices-start-at-zero", {}, (1, 2)),
        ("sptensor indices-start-at-one", {}, (0, 1)),
    ],
)
def test_index_bases(folder, opening, options, place):
    expected = np.zeros((3, 3))
    expected[place] = 5
    text = f"{opening}\r\n2\r\n\r\n3 3\r\n1\r\n1 2 5 // only\r\n"
    equal(load(folder, "x.txt", text, **options).block, expected)


@pytest.mark.parametrize("name", OURS)
@settings(max_examples=25)
@given(array=TENSORS)
def test_any_tensor_is_read_exactly(folder, name, array):
    WRITERS[name](folder / name, array)
    equal(parcpd.load(folder / name).block, array, strict=True)


@pytest.mark.parametrize("name", ["dense.tns", "sparse.tns", "genten.dat", "records.nc", "cdf5.nc"])
@given(array=TENSORS, data=st.data())
def test_a_cut_file_is_refused_or_whole(folder, name, array, data):
    WRITERS[name](folder / name, np.clip(np.tile(np.abs(array), 4), 1e-9, 1e9))
    expected, content = parcpd.load(folder / name).block, (folder / name).read_bytes()
    (folder / name).write_bytes(content[: -data.draw(st.integers(1, len(content)))])
    with contextlib.suppress(InputError):
        equal(parcpd.load(folder / name).block, expected)


@pytest.mark.parametrize("name", [*OURS, "five.mat", "model.tns", "model.csv"])
@given(data=st.data())
def test_damage_is_bad_input_and_never_a_fault(folder, name, data):
    path, array = folder / name, np.arange(1.0, 13).reshape(2, 3, 2)
    if name in WRITERS:
        WRITERS[name](path, array)
    else:
        parcpd.CPModel(None, [array[0], array[1]]).save(path)
    content = path.read_bytes()
    start = data.draw(st.integers(0, len(content)))
    junk = data.draw(st.binary(max_size=3) | st.text('019-e.,; "#\n', max_size=3).map(str.encode))
    path.write_bytes(content[:start] + junk + content[start + data.draw(st.integers(0, 3)) :])
    try:
        loaded = (parcpd.load if name in WRITERS else parcpd.load_model)(path)
    except InputError as error:
        assert "\n" not in str(error)
    else:  # only a header fixes the shape
        assert name in ("frostt.tns", "long.csv", "sparse.tns") or np.prod(loaded.shape) in (12, 9)
