"""Which failures count as one, as a notebook's summary shows them."""

import html
import re
import subprocess

import pytest

import forktune as ft

from support import memory_study


def groups(study):
    found = re.findall(r'"size">(\d+)</span><span class="what">(.*?)</span>', study._repr_html_())
    return {html.unescape(what): int(size) for size, what in found}


def failing(*errors):
    study = memory_study()
    for error, cause in (each if isinstance(each, tuple) else (each, None) for each in errors):
        if isinstance(error, str):
            study.tell(study.ask(), error=error)
            continue
        try:
            try:
                raise cause or error
            except Exception as caught:
                raise error from cause and caught
        except Exception as raised:
            study.tell(study.ask(), error=raised)
    return study


def check(name, line):
    return RuntimeError(f"Check failed: ({name}) > (0) at /src/tree.cpp, line {line} .\n")


@pytest.mark.parametrize(
    ("errors", "expected"),
    [
        (
            [check("left", 8), check("left", 8), check("right", 8), check("left", 90)],
            {
                "RuntimeError: Check failed: (left) > (0) at /src/tree.cpp, line 8 .": 2,
                "RuntimeError: Check failed: (right) > (0) at /src/tree.cpp, line 8 .": 1,
                "RuntimeError: Check failed: (left) > (0) at /src/tree.cpp, line 90 .": 1,
            },
        ),
        (
            [subprocess.CalledProcessError(s, f"fit {n}") for n, s in enumerate([1, 1, 137])],
            {
                "CalledProcessError: Command 'fit …' returned non-zero exit status 1.": 2,
                "CalledProcessError: Command 'fit 2' returned non-zero exit status 137.": 1,
            },
        ),
        (
            [KeyError("val/loss"), KeyError("val/acc"), OSError("a/b.pt"), OSError("/c/d")],
            {"KeyError: 'val/loss'": 1, "KeyError: 'val/acc'": 1, "OSError: …": 2},
        ),
        (
            [MemoryError(f"GPU 0 lacks {size} MiB") for size in (10, 2.5)],
            {"MemoryError: GPU 0 lacks … MiB": 2},
        ),
        (
            [(ValueError("No fit"), cause) for cause in (KeyError("a"), OSError("full"))],
            {"ValueError: No fit (KeyError: 'a')": 1, "ValueError: No fit (OSError: full)": 1},
        ),
    ],
)
def test_a_group_has_one_cause_and_a_message_that_is_true_of_all(errors, expected):
    assert groups(failing(*errors)) == expected


@pytest.mark.slow
def test_programs_that_exit_alike_are_parted_by_the_error_that_they_printed():
    script = 'echo "epoch $1"; [ $0 = ok ] && echo loss=1 && exit; echo "$0Error: $1" >&2; exit 1'
    space = {"kind": ft.Categorical(["ok", "Key", "Memory"]), "n": ft.Int(1, 2)}
    study = memory_study(sampler=ft.GridSampler({"kind": ["ok", "Key", "Memory"], "n": [1, 2]}))
    program = ft.Subprocess(
        ["sh", "-c", script, "{kind}", "{n}"], space, metric=r"loss=(?P<value>\S+)"
    )
    study.run(program, progress=False)
    found = {what.partition(" (")[2]: size for what, size in groups(study).items()}
    assert found == {"KeyError: …)": 2, "MemoryError: …)": 2}


@pytest.mark.parametrize(
    ("choices", "words"),
    [("abcde", "kind = a or e"), ([16, 32, 64, 128, 256], "kind = 16 or 256")],
)
def test_a_cause_is_traced_to_two_of_five_choices(choices, words):
    study = memory_study()
    for number in range(30):
        study.enqueue({"kind": choices[number % 5]})
        trial = study.ask()
        trial.suggest_float("x", 0, 1)
        if trial.suggest_categorical("kind", list(choices)) in (choices[0], choices[-1]):
            study.tell(trial, error="It is not supported.")
        else:
            study.tell(trial, 1)
    common = re.findall(r"All have (.*?)\.<", study._repr_html_())
    assert common == [f"{words}, as 0 of the 18 other trials have"]
