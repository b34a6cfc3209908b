import pytest
from command import answer, warpfit


@pytest.fixture
def folder(tmp_path):
    for name in ("0" * 32 + ".warpfit", "f" * 32 + ".warpfit", "notes.txt"):
        (tmp_path / name).write_bytes(bytes(1024))
    return tmp_path


def test_it_says_where_and_how_big(folder):
    expected = {"directory": str(folder), "entries": 2, "verdicts": 0, "bytes": 2048, "problem": None}
    assert answer("cache", WARPFIT_CACHE_DIR=folder) == expected
    assert warpfit("cache", WARPFIT_CACHE_DIR=folder).stdout == f"directory  {folder}\nkernels    2, 2 KiB\n"


def test_clear_removes_the_kernels_and_nothing_else(folder):
    cleared = answer("cache", "clear", WARPFIT_CACHE_DIR=folder)
    assert (cleared["removed"], cleared["entries"]) == ({"entries": 2, "bytes": 2048}, 0)
    assert [file.name for file in folder.iterdir()] == ["notes.txt"]


def test_verdicts_are_counted_and_cleared(folder):
    (folder / ("0" * 32 + ".warpfit-verdict")).write_bytes(bytes(100))
    assert "verdicts   1" in warpfit("cache", WARPFIT_CACHE_DIR=folder).stdout
    assert answer("cache", "clear", WARPFIT_CACHE_DIR=folder)["verdicts"] == 0


def test_it_says_why_there_is_no_cache():
    info = answer("cache", WARPFIT_CACHE_DIR="off")
    assert info["directory"] is None
    assert "WARPFIT_CACHE_DIR" in info["problem"]
