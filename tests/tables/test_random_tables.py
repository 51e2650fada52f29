"""Random tables, saved in random ways."""

import csv
import io
import json
import random

import numpy as np
import pytest
from table_files import as_if_large, parquet, saved, write, xlsx

from nnspec import InputError
from nnspec.tables import read_rows

LABELS = [
    "plain",
    "two words",
    "Zürich",
    "a,b",
    "a;b",
    'say "hi"',
    "two\nlines",
    "=1+1",
    "007",
    "#7",
    "1,5",
    "",
]


def random_numbers(rng, rows, columns):
    def any_float():
        return rng.uniform(-1, 1) * 10.0 ** rng.randint(-320, 308)

    kinds = [any_float, rng.random, lambda: rng.randint(-3, 3), lambda: round(rng.uniform(-999, 999), 3)]
    makers = rng.choices(kinds, k=columns)
    return [[make() for make in makers] for _ in range(rows)]


def random_text(rng, header, rows):
    delimiter = rng.choice(",;\t|")
    mark = rng.choice(".,") if delimiter != "," else "."
    end, extra = rng.choice(["\n", "\r\n", "\r"]), [""] * (rng.random() < 0.2)
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    lines = [
        [cell if isinstance(cell, str) else repr(cell).replace(".", mark) for cell in row] for row in rows
    ]
    if header:
        lines.insert(0, [rng.choice([name, name.upper(), f" {name} "]) for name in header])
        if rng.random() < 0.3:
            lines = [[str(number - 1) if number else "", *line] for number, line in enumerate(lines)]
        lines[:0] = rng.choice([[], [], [["Survey of 2024"], []]])
    for _ in range(rng.choice([0, 0, 3])):
        lines.insert(
            rng.randint(0, len(lines)), rng.choice([[], [""] * len(lines[-1]) * (len(lines[-1]) > 1)])
        )
    writer = csv.writer(text := io.StringIO(), delimiter=delimiter, quoting=quoting)
    writer.writerows(line and line + extra for line in lines)
    encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
    return text.getvalue().replace("\r\n", end).encode(encoding), mark


@pytest.mark.parametrize("seed", range(10))
def test_text_gives_the_same_bits_or_asks_for_the_option_that_settles_it(seed):
    rng, refused = random.Random(seed), 0
    for _ in range(30):
        x = random_numbers(rng, rng.choice([1, 2, 5, 150]), width := rng.randint(2, 5))
        names, labels = [f"größe {at}" for at in range(width)], rng.choices(LABELS, k=len(x))
        if has_header := rng.random() < 0.7:
            order = rng.sample(range(width + 1), width + 1)
            whole = [[*row, label] for row, label in zip([names, *x], ["id", *labels], strict=True)]
            header, *rows = ([row[at] for at in order] for row in whole)
        else:
            header, rows = None, x
        content, mark = random_text(rng, header, rows)
        options = {"names": names, "keep": "id" if has_header else ()}
        with as_if_large(rng.choice([700, 1 << 20]), rng.choice([50, 1 << 19]), rng.random() < 0.5):
            try:
                found = read_rows(write(content), **options)
            except InputError as error:
                assert "--decimal" in str(error) or "--no-header" in str(error), content
                found, refused = read_rows("in.csv", decimal=mark, header=has_header, **options), refused + 1
        assert found.input.tobytes() == np.array(x, float).tobytes(), content
        assert list(found.kept.values()) == [labels] * has_header, content
    assert refused < 8


@pytest.mark.parametrize("seed", range(5))
def test_other_formats_give_the_same_bits_in_any_blocks(seed):
    rng = random.Random(seed)
    x = random_numbers(rng, rng.randint(50, 200), 3)
    x = [[float(f"{cell:.15g}") for cell in row] for row in x]  # All that openpyxl writes.
    array, names = np.array(x), ["a", "b", "c"]
    files = {
        "json": json.dumps(x, indent=rng.choice([None, 1])),
        "jsonl": "\n".join(json.dumps(dict(zip(names, row, strict=True))) for row in x),
        "npy": saved(np.save, np.asfortranarray(array)),
        "npz": saved(np.savez_compressed, array),
        "parquet": parquet(dict(zip(names, array.T, strict=True)), row_group_size=rng.randint(5, 200)),
        "xlsx": xlsx(data=[names, *x]),
    }
    for suffix, content in files.items():
        with as_if_large(rng.randint(40, 900), rng.randint(5, 99)):
            assert (
                read_rows(write(content, f"in.{suffix}"), names=names).input.tobytes() == array.tobytes()
            ), suffix


@pytest.mark.parametrize("mark", ".,")
def test_numbers_are_read_as_python_reads_them(either_parser, mark):
    rng = random.Random(0)

    def digits(least):
        return "".join(rng.choices("0123456789", k=rng.choice([least, 1, 8, 17, 40])))

    cells = [
        f"{rng.choice(['', '+', '-'])}{digits(1)}.{digits(0)}{rng.choice(['', f'e{rng.randint(-360, 260)}'])}"
        for _ in range(5000)
    ]
    # Halfway cases, the ends of the range, and a tie that only the 800th digit breaks.
    cells += ["9007199254740993", "9007199254740993." + "0" * 800 + "1", "2.4703282292062327e-324", "-0"]
    cells += [
        "2.4703282292062328e-324",
        "2.2250738585072011e-308",
        "1.7976931348623158e308",
        "1e23",
        "1E-400",
    ]
    path = write("".join(f"{cell};1\n" for cell in cells).replace(".", mark))
    assert read_rows(path, columns="1").input.tobytes() == np.array([float(cell) for cell in cells]).tobytes()
