"""Tables as other programs write them, and switches that make small files take the paths of large ones."""

import io
import zipfile
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import openpyxl
import polars as pl

from nnspec.tables import table
from nnspec.tables.sources import delimited, frames, opener, text


def write(content, name="in.csv", encoding="utf-8"):
    Path(name).write_bytes(content.encode(encoding) if isinstance(content, str) else content)
    return name


def saved(save, *arguments, **options):
    save(buffer := io.BytesIO(), *arguments, **options)
    return buffer.getvalue()


def parquet(columns, **options):
    return saved(pl.DataFrame(columns).write_parquet, **options)


def xlsx(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
    return saved(book.save)


def members(archive):
    with zipfile.ZipFile(io.BytesIO(archive)) as opened:
        return {name: opened.read(name) for name in opened.namelist()}


def zipped(contents):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def xlsx_of_xml(rows, dimension="A1"):
    sheet = (
        '<worksheet xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main">'
        f'<dimension ref="{dimension}"/><sheetData>{rows}</sheetData></worksheet>'
    )
    return zipped(members(xlsx(data=[[1]])) | {"xl/worksheets/sheet1.xml": sheet})


def npy_header(shape):
    return saved(
        np.lib.format.write_array_header_1_0, {"descr": "<f8", "fortran_order": False, "shape": shape}
    )


@contextmanager
def as_if_large(chunk_bytes=text.CHUNK_CHARACTERS, block_values=table.BLOCK_VALUES, polars=True):
    with (
        patch.object(delimited, "LARGE_FILE_BYTES", 0 if polars else 1 << 60),
        patch.object(text, "CHUNK_CHARACTERS", chunk_bytes),
        patch.object(opener, "HEAD_BYTES", max(chunk_bytes, 64)),
        patch.object(table, "BLOCK_VALUES", block_values),
        patch.object(frames, "FRAME_VALUES", block_values),
    ):
        yield
