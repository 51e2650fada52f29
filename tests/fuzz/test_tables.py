"""A damaged table gives finite rows or an NnspecError, and text gives the same through either parser."""

import re

import numpy as np
from fuzzing import generators
from table_files import as_if_large, members, parquet, saved, write, xlsx, zipped

import nnspec
from nnspec.tables import read_rows

X = np.array([[1.5, -2], [3, 4e-3], [5, 6]])
COLUMNS = {"id": ["p", "q,r", "é"], "a": X[:, 0], "b": X[:, 1], "y": [0, 1, None]}
TEXTS = [
    ("csv", 'id,a,b,y\np,1.5,-2,0\n"q,r",3,4e-3,1\né,5,6,no\n'),
    ("csv", "Title;;\r\n;a;b\r\n0;1,5;-2\r\n1;3;0,004\r\n;;\r\n2;5;6\r\n"),
    ("csv", "1.5,-2\n3,4e-3\n5,6\n7,8\n"),
    ("csv", "1\n2.5\n3\n"),
    ("tsv", '"a"\t"b"\t"id"\n"1.5"\ttrue\t"two\nlines"\n3\t4\tx\n5\t6\t\n'),
    ("txt", "# a b\n1.5e+00 -2.0e+00\n3.0e+00 4.0e-03\n5 6\n"),
    ("json", '[{"id": "p", "a": 1.5, "b": -2, "y": "no"}, {"id": null, "a": "3", "b": true, "y": 1}]'),
    ("json", "[[[1.5], [-2]], [[3], [4e-3]]]"),
    ("json", '{"a": [1.5, 3], "b": [-2, 4], "id": ["p", "q"]}'),
    ("json", '{"a": {"0": 1.5, "1": 3}, "b": {"0": -2, "1": 4}}'),
    ("json", '{"columns": ["a", "b"], "data": [[1.5, -2], [3, 4]], "input": 1}'),
    ("jsonl", '{"a": 1.5, "b": -2, "y": 0}\n{"a": 3, "b": 4, "y": 1}\n'),
    ("jsonl", "[1.5, -2]\n[3, 4]\n"),
]
BINARIES = [
    ("npy", saved(np.save, X)),
    ("npy", saved(np.save, X.astype("U6").T)),
    ("npz", saved(np.savez, x=X, y=np.arange(3))),
    ("parquet", parquet(COLUMNS, compression="uncompressed")),
    ("parquet", parquet(COLUMNS, row_group_size=2)),
    ("xlsx", xlsx(data=[["Title"], [], ["id", "a", "b", "y"], ["p", 1.5, -2, 0], ["=1", "3", True, "no"]])),
]
CELLS = "0 1 2 -1 +1 .5 5. 1e 1e999 1e-999 1,5 1.234 1,234 1_0 0x1 1d0 1f nan inf NA #N/A TRUE null a b y id"
SIGNS = (
    '" "" , ,, ; | # ``` [ ] [] { } {} : \\ \\ud800 < > & Total sep=; − ٣ ² é ^.*$ * XFD1048576 <f4 |O <U0 V8'
)
TOKENS = [
    *CELLS.split(),
    *SIGNS.split(),
    *" \n\r\t\0\v\x1c\x85\xa0\ufeff",
    "",
    "  ",
    "# ",
    "\n\n",
    "9" * 5000,
]
REQUESTS = {
    "shape": [None, 2, 2, 1, (2, 1)],
    "names": [None, None, ("a", "b")],
    "columns": ["", "", "", "a,b", "1-2", "2", "3-2"],
    "keep": ["", "", "", "id", "1"],
    "target": [None, None, None, "y", "column:2", "0;1;0"],
    "classes": [None, ("yes", "no")],
    "header": [None, None, None, True, False],
    "delimiter": [None] * 12 + [",", ";", "space", "#"],
    "decimal": [None] * 6 + [".", ","],
    "drop_missing": [False, True],
}


def with_other_tokens(data, random):
    pieces = re.split(rb"([^\w.])", data)
    for _ in range(random.randint(0, 3)):
        start, token = random.randint(0, len(pieces)), random.choice(TOKENS).encode()
        new = random.choice([[token], [token], [token], pieces[start:][:8], []])
        pieces[start : start + random.choice([0, 0, 1, 1, 1, 4, 99])] = new
    return b"".join(pieces)


def with_other_bytes(data, random):
    damaged = bytearray(data)
    for _ in range(random.randint(1, 3)):
        at = random.randrange(len(damaged))
        damaged[at] = random.choice(
            [0, 127, 255, random.randrange(256), damaged[at] ^ 1 << random.randrange(8)]
        )
    return bytes(damaged[: random.choice([None] * 9 + [at])])


def request(random):
    options = {name: random.choice(choices) for name, choices in REQUESTS.items()}
    return options | ({"shape": 2} if options["names"] else {})


def outcome(path, options):
    try:
        rows = read_rows(path, **options)
    except nnspec.NnspecError as error:
        return str(error)
    assert len(rows.input) and np.isfinite(rows.input).all()
    assert all(len(texts) == len(rows.input) for texts in rows.kept.values())
    return (
        rows.input.tobytes(),
        None if rows.target is None else rows.target.tobytes(),
        rows.kept,
        rows.dropped,
    )


def test_damaged_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    read = 0
    for seed, random in generators(quick=1000):
        suffix, text = random.choice(TEXTS)
        data = with_other_tokens(text.encode(), random)
        if random.random() < 0.2:
            data = data.decode(errors="replace").encode(random.choice(["utf-16", "cp1252"]), "replace")
        if data and random.random() < 0.1:
            data = with_other_bytes(data, random)
        path, options = write(data, f"in.{suffix}"), request(random)
        found = outcome(path, options)
        with as_if_large():
            assert outcome(path, options) == found, f"seed {seed}: {data} {options}"
        read += isinstance(found, tuple)
    assert read > 20


def test_damaged_binary_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    read = 0
    for _, random in generators(quick=400):
        suffix, data = random.choice(BINARIES)
        damage = random.choice([with_other_tokens, with_other_bytes])
        if suffix in ("npz", "xlsx") and random.random() < 0.8:  # Past the archive's checksums.
            contents = members(data)
            name = random.choice([*contents, *(name for name in contents if "sheet1" in name)])
            data = zipped(contents | {name: damage(contents[name], random)})
        else:
            data = damage(data, random)
        options = (
            request(random) if random.random() < 0.5 else {"columns": "2", "keep": "1", "drop_missing": True}
        )
        read += isinstance(outcome(write(data, f"in.{suffix}"), options), tuple)
    assert read > 20


def test_a_byte_order_mark_inside_a_large_file_is_refused_as_in_a_small_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = write("a,b\n\ufeff1,2\n3,4\n".encode(), "in.csv")
    with as_if_large():
        assert "in.csv:2: column 1" in outcome(path, {"shape": 2, "names": ("a", "b")})
