"""A trace is used again only while it is what a new one would be."""

import gc
import math
import types
import weakref

import pytest
import torch
from torch.nn.attention.flex_attention import and_masks

import warpfit
from warpfit import _trace

CPU = torch.device("cpu")
OFTEN = 4
LIMIT = 3


def assert_fresh(mask_mod):
    """Over enough calls for a trace to be remembered and used."""
    for _ in range(OFTEN):
        actual = _trace.trace(None, mask_mod, CPU)
        expected = _trace.trace(None, lambda *indices: [mask_mod].pop()(*indices), CPU)  # No key allows `pop`.
        assert repr(actual[1:]) == repr(expected[1:])
        assert [each.tolist() for each in actual.captured] == [each.tolist() for each in expected.captured]


def within_documents(document, window):
    return and_masks(lambda b, h, i, j: document[i] == document[j], lambda b, h, i, j: torch.abs(i - j) <= window)


def test_a_new_closure_of_the_same_code_is_not_run_and_brings_its_own_tensor(monkeypatch):
    assert_fresh(within_documents(torch.arange(8), 2))
    monkeypatch.delattr(_trace, "_results")
    document = torch.arange(8) // 4
    q, k, v = torch.randn(3, 1, 1, 8, 4)
    mask_mod = within_documents(document, 2)
    places = torch.arange(8)
    expected = warpfit.attention(q, k, v, mask=mask_mod(places[0], 0, places[:, None], places))
    torch.testing.assert_close(warpfit.attention(q, k, v, mask_mod=mask_mod), expected)


def test_values_that_python_calls_equal_are_told_apart():
    for value in (1, True, 1.0, 0.0, -0.0, math.nan, 2):
        assert_fresh(lambda b, h, i, j: i * value > j)  # noqa: B023
        assert_fresh(lambda b, h, i, j, by_default=value: i * by_default > j)
        assert_fresh(lambda b, h, i, j, *, by_name=value: i * by_name > j)


def test_a_global_changes(monkeypatch):
    for limit in (3, 4):
        monkeypatch.setitem(globals(), "LIMIT", limit)
        assert_fresh(lambda b, h, i, j: abs(i - j) < LIMIT)
    monkeypatch.setitem(globals(), "abs", lambda x: -x)
    assert_fresh(lambda b, h, i, j: abs(i - j) < LIMIT)


def test_two_names_stop_sharing_a_tensor():
    first = torch.arange(4)
    for second in (first, first + 1, first.double(), first):
        assert_fresh(lambda b, h, i, j: first[i] < second[j])  # noqa: B023


def test_state_that_no_key_shows():
    config, sizes, table = types.SimpleNamespace(window=0), [0], torch.zeros(4)
    functions = [
        lambda b, h, i, j: i - j < config.window,
        lambda b, h, i, j: i - j < sizes[0],
        lambda b, h, i, j: i - j < table[0].item(),
        lambda b, h, i, j: i - j < int(table[0]),
        lambda b, h, i, j: i < j if table[0] else i > j,
        lambda b, h, i, j: (table * 2)[i] < j,
        lambda b, h, i, j: i < j + torch.is_grad_enabled(),
    ]
    for value in (0, 1):
        config.window = sizes[0] = table[0] = value
        with torch.set_grad_enabled(bool(value)):
            for function in functions:
                assert_fresh(function)


def test_a_function_that_changes_something_runs_each_time():
    is_on = False

    def toggles(b, h, i, j):
        nonlocal is_on
        is_on = not is_on
        return i < j

    for call in range(4 * OFTEN):
        _trace.trace(None, toggles, CPU)
        assert is_on == (call % 2 == 0)


def test_a_shorter_tensor_is_still_refused():
    table = torch.zeros(3, 4)

    def mask_mod(b, h, i, j):
        return table[2, i] < j

    assert_fresh(mask_mod)
    table = torch.zeros(2, 4)
    with pytest.raises(IndexError, match="out of bounds"):
        _trace.trace(None, mask_mod, CPU)


def test_a_function_that_names_itself():
    def mask_mod(b, h, i, j, depth=2):
        return i < j if depth == 0 else mask_mod(b, h, i + 1, j, depth - 1)

    assert_fresh(mask_mod)


def test_no_tensor_is_kept_and_keys_are_bounded():
    document = torch.arange(5)
    reference = weakref.ref(document)
    for window in range(_trace._MOST_KEYS + 8):
        for _ in range(2):
            _trace.trace(None, within_documents(document, window), CPU)
    del document
    gc.collect()
    assert reference() is None
    assert 0 < len(_trace._known) <= _trace._MOST_KEYS
