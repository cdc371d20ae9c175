import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from cytolab.data.reading.images import read_rgb
from cytolab.features import measuring
from cytolab.features.cache import RowCache
from cytolab.features.marrow import MARROW23
from cytolab.features.measuring import Measurer
from cytolab.models import saving
from cytolab.segmentation.cells.outliner import CellOutliner


@pytest.fixture
def files(cells, tmp_path, monkeypatch):
    monkeypatch.setenv("CYTOLAB_CACHE", str(tmp_path / "cache"))
    folder = shutil.copytree(cells / "LSIL", tmp_path / "cells")
    masks = sorted(folder.glob("*_mask.png"))
    return [mask.with_name(mask.name.replace("_mask", "")) for mask in masks], masks


def test_the_cache_goes_by_content_and_settings(files, monkeypatch):
    paths = files[0][:3]
    first = Measurer().measure(paths)[0]
    assert Measurer(pixel_size=0.5).measure(paths)[0][:, 0] == pytest.approx(first[:, 0] / 4)
    monkeypatch.setattr(measuring, "read_rgb", None)
    shutil.copy(paths[2], paths[0])
    assert np.array_equal(Measurer().measure(paths)[0], first[[2, 1, 2]])


def test_an_edited_mask_is_measured_again(files):
    paths, masks = files
    before = Measurer(masks="given").measure(paths[:2], masks[:2])[0]
    shutil.copy(masks[1], masks[0])
    assert Measurer(masks="given").measure(paths[:1], masks[:1])[0][0, 0] == before[1, 0] != before[0, 0]


def test_a_saved_measurers_workers_give_the_rows_of_a_plain_loop(files, monkeypatch, tmp_path):
    paths = files[0][:16]
    saving.save(Measurer("marrow23"), tmp_path / "measurer.pt")
    alone = [MARROW23(rgb, CellOutliner()([rgb])[0].labels) for rgb in map(read_rgb, paths)]
    monkeypatch.setattr("cytolab.parallel.usable_cores", lambda: 2)
    values, problems = saving.load(tmp_path / "measurer.pt").measure(paths)
    assert np.array_equal(values, alone) and problems == [""] * 16


def test_a_cell_with_no_outline_is_nan_with_its_own_name_also_from_the_cache(files, tmp_path):
    for name in ("blank.png", "again.png"):
        Image.new("RGB", (60, 60), "pink").save(tmp_path / name)
        values, problems = Measurer().measure([tmp_path / name, files[0][0], tmp_path / "gone.png"])
        assert np.isnan(values).all(axis=1).tolist() == [True, False, True]
        assert problems[:2] == [f"{tmp_path / name}: no nucleus was found", ""] and "gone.png" in problems[2]


def test_simultaneous_jobs_merging_and_a_damaged_file_lose_no_rows(tmp_path):
    def job(number):
        RowCache(tmp_path).add({str(number): (np.full(3, number, np.float32), "x" * (number % 3))})
        RowCache(tmp_path).read()

    (tmp_path / "rows-damaged.npy").write_bytes(b"\x93NUMPY")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(job, range(80)))
    rows = RowCache(tmp_path).read()
    assert {key: (row[0], why) for key, (row, why) in rows.items()} == {str(n): (n, "x" * (n % 3)) for n in range(80)}
    assert len(list(tmp_path.iterdir())) < 64


@pytest.mark.parametrize("header", [b"{'descr': [('key'", b"(((((((((((((((((", b"\0" * 17])
def test_a_cache_file_with_a_damaged_header_is_passed_over(tmp_path, header):
    cache = RowCache(tmp_path)
    cache.add({"lost": (np.ones(3), "")})
    (file,) = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:30] + header + file.read_bytes()[47:])
    cache.add({"kept": (np.ones(3), "")})
    assert list(cache.read()) == ["kept"]
