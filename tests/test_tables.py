"""Tables whose meaning the user gives, against pandas' own pivots."""

import bz2
import gzip
import json
import lzma

import numpy as np
import pandas as pd
import pytest
from support import WORLD, on_root, whole

import parcpd
from parcpd import Axis, InputError
from parcpd.cli import main
from parcpd.io import stored

equal = np.testing.assert_array_equal
RNG = np.random.default_rng(0)
EVENTS = pd.DataFrame(
    {
        "who": RNG.choice(list("abcde"), 40),
        "day": pd.to_datetime(RNG.choice(["2024-03-01", "2023-12-31", "2024-01-15"], 40)),
        "hour": RNG.integers(7, size=40),
        "amount": RNG.integers(1, 99, size=40) / 4,
    }
).sort_values("who")
MODES = ["hour", "who", "day"]


def saved(folder, content, name="x.csv"):
    on_root(lambda: (folder / name).write_bytes(content))
    return folder / name


@pytest.mark.parametrize("storage", ["dense", "sparse"])
@pytest.mark.parametrize("values", [None, "amount"])
def test_a_log_of_events_is_counted_or_summed(folder, values, storage):
    groups = EVENTS.groupby(MODES)["amount"]
    expected = (groups.sum() if values else groups.count()).to_xarray().fillna(0)
    path = saved(folder, EVENTS.to_csv(index=False).encode())
    told = {"variable": values, "unlisted": "zero"} if values else {"count": True}
    loaded = parcpd.load(path, modes=MODES, storage=storage, **told)
    again = parcpd.load(path, **json.loads(json.dumps(loaded.read_options)))
    table = EVENTS.set_index("who") if WORLD.rank == 0 else None
    given = parcpd.from_table(table, MODES, values, told.get("unlisted"), storage=storage)
    for tensor in loaded, again, given:
        assert tensor.storage == storage
        equal(whole(tensor), expected)
        dates = ["2023-12-31", "2024-01-15", "2024-03-01"]
        assert tensor.axes[2] == Axis("day", labels=dates, dates=True)


def test_the_command_counts_rows(folder):
    path = saved(folder, EVENTS.to_csv(index=False).encode())
    options = ["--modes", "who, hour", "--count", "--quiet"]
    assert main(["convert", str(path), str(folder / "x.npy"), *options]) == 0
    equal(np.load(folder / "x.npy"), pd.crosstab(EVENTS["who"], EVENTS["hour"]))


def test_several_columns_of_values_make_a_mode(folder):
    path = saved(folder, b"site,day,N,P\nb,2,1,2\nb,1,3,<0.1\na,1,5,6\n")
    with pytest.raises(InputError, match=r"'<0.1' is not a number.*--missing-values"):
        parcpd.load(path, modes=["site", "day"])
    tensor = parcpd.load(path, modes=["site", "day"], missing_values="<0.1")
    equal(whole(tensor), [[[3, np.nan], [1, 2]], [[5, 6], [np.nan, np.nan]]])
    assert tensor.axes[2] == Axis(labels=["N", "P"])
    equal(whole(parcpd.load(path, "N", modes=["day", "site"])), [[3, 5], [1, np.nan]])


def test_a_header_of_numbers_is_a_matrix(folder):
    tensor = parcpd.load(saved(folder, b"id,270,260,250\nx,1,2,3\ny,4,5,6\n"))
    equal(whole(tensor), [[3, 2, 1], [6, 5, 4]])
    assert tensor.axes == (Axis("id", labels=["x", "y"]), Axis(None, [250, 260, 270]))


@pytest.mark.parametrize("row", ["1,023.5;2,000;0.125", "1.023,5;2.000;0,125"])
def test_a_number_with_both_marks_settles_its_column(folder, row):
    rows = [f"{i};{j};{word}\n" for i in range(2) for j, word in enumerate(row.split(";"))]
    tensor = parcpd.load(saved(folder, "".join(["i;j;value\n", *rows]).encode()))
    equal(whole(tensor), [[1023.5, 2000, 0.125]] * 2)


def test_true_and_false_are_a_mask(folder):
    path = saved(folder, b"i,j,value\n1,1,True\n1,2,False\n2,1,FALSE\n2,2,TRUE\n")
    equal(whole(parcpd.load(path)), np.eye(2))


@pytest.mark.parametrize(
    ("typed", "kept"),
    [
        (["010", "001", "002"], ["001", "002", "010"]),
        (["1E2", "1E1", "2E1"], ["1E2", "1E1", "2E1"]),
        (["12.2023", "01.2024", "10.2020"], ["12.2023", "01.2024", "10.2020"]),
        (["2024-02-15", "2024-01-15"], ["2024-01-15", "2024-02-15"]),
    ],
)
def test_labels_stay_as_typed(folder, typed, kept):
    rows = [f"{label},{k},{n}\n" for n, label in enumerate(typed) for k in range(2)]
    tensor = parcpd.load(saved(folder, "".join(["id,k,value\n", *rows]).encode()))
    assert tensor.axes[0].labels == kept
    equal(whole(tensor)[:, 0], [typed.index(label) for label in kept])


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings_even_where_only_a_late_row_shows_them(folder, encoding, pack):
    labels = [*(f"s{n}" for n in range(900)), "Köln 5 µg €"]
    rows = [f"{label}\t{k}\t0.5\r\n" for label in labels for k in range(2)]
    path = saved(folder, pack("".join(["id\tk\tvalue\r\n", *rows]).encode(encoding)), "x.txt")
    assert parcpd.load(path).axes[0].labels == labels


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((EVENTS, ["who", "when"]), "no column 'when'; it has who, day"),
        ((EVENTS, "who"), "list of two or more"),
        ((EVENTS, ["who"]), "two or more columns"),
        ((EVENTS, ["who", "hour"], "hour"), "named twice"),
        ((EVENTS, ["who", "day"], "amount"), "more than once.*--unlisted zero"),
        ((EVENTS, ["hour", "day"], "who"), "only numbers"),
        ((EVENTS.assign(hour=np.nan), MODES), "no label for 'hour'"),
        ((EVENTS[:0], MODES), "no rows"),
        ((np.eye(3), MODES), "must be a pandas DataFrame"),
    ],
)
def test_a_bad_table_gets_one_message(arguments, message):
    with pytest.raises(InputError, match=message):
        parcpd.from_table(*arguments)


@pytest.mark.parametrize(
    ("content", "route"),
    [
        (gzip.compress(b"RDX3\nX\n" + bytes(64), mtime=0), "read_rda"),
        (b"X\n\0\0\0\3" + bytes(64), "read_rds"),
        (b"II*\0" + bytes(64), "tifffile"),
        (bytes(344) + b"n+1\0", "nibabel"),
        (b"\xd0\xcf\x11\xe0" + bytes(64), "save it as .xlsx"),
    ],
    ids=range(5),
)
def test_a_foreign_format_is_named_with_its_route(folder, content, route):
    with pytest.raises(InputError, match=route):
        parcpd.load(saved(folder, content, "x.dat"))


@pytest.mark.parametrize("name", ["x.xlsx", "x.parquet"])
def test_workbooks_and_parquet_are_read_as_csv_is(folder, name):
    table = EVENTS.assign(who="00" + EVENTS["who"].map("abcde".index).astype(str))
    table = table.drop_duplicates(MODES)
    expected = parcpd.load(saved(folder, table.to_csv(index=False).encode()), "amount", modes=MODES)

    def write():
        if name == "x.parquet":
            return table.set_index("who").to_parquet(folder / name)
        with pd.ExcelWriter(folder / name) as book:
            pd.DataFrame().to_excel(book, sheet_name="empty")
            table.to_excel(book, sheet_name="data", index=False, startrow=2)

    on_root(write)
    tensor = parcpd.load(folder / name, "amount", modes=MODES)
    equal(whole(tensor), whole(expected))
    assert tensor.axes == expected.axes and tensor.axes[1].labels[0] == "000"


def test_a_workbook_of_several_sheets_needs_a_choice(folder):
    def write():
        with pd.ExcelWriter(folder / "x.xlsx") as book:
            for k in 1, 2:
                table = pd.DataFrame(k * np.eye(3), list("abc"), [250, 260, 270])
                table.to_excel(book, sheet_name=f"run {k}", index_label="id")

    on_root(write)
    with pytest.raises(InputError, match=r"sheets run 1, run 2.*--sheet"):
        parcpd.load(folder / "x.xlsx")
    equal(whole(parcpd.load(folder / "x.xlsx", sheet="run 2")), 2 * np.eye(3))


@pytest.mark.parametrize(
    ("select", "kept"),
    [
        (":,b:d,2024-01:", np.s_[:, 1:4, 1:]),
        ("1.5:4.0,:,2023-12-31T00:00:2024-01-15 06:30:00", np.s_[2:5, :, :2]),
        (":,:,2023-12-31 01:", np.s_[:, :, 1:]),
        ("1:,:c,2023-06-01:2024-01", np.s_[1:, :3, :2]),
        ((slice(None), slice("e", None), slice(None, "2024-01-14")), np.s_[:, 4:, :1]),
    ],
)
def test_select_takes_labels_and_dates(folder, select, kept):
    path = saved(folder, EVENTS.to_csv(index=False).encode())
    everything = whole(parcpd.load(path, modes=MODES, count=True))
    equal(whole(parcpd.load(path, select=select, modes=MODES, count=True)), everything[kept])
    with pytest.raises(InputError, match="names 'z', but mode 1 has no such label"):
        parcpd.load(path, select=":,z:", modes=MODES, count=True)


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress])
def test_a_compressed_table_needs_room_for_its_unpacked_size(folder, monkeypatch, pack):
    path = saved(folder, pack(b"i,j,value\n" + b"1,1,1\n" * 100_000))
    monkeypatch.setattr(stored, "memory_for_one_process", lambda: 10**6)
    with pytest.raises(InputError, match="must read it whole"):
        parcpd.load(path)
