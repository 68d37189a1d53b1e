"""The parser of a program's output, and the argument templates."""

import json
import math
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

import forktune as ft
from forktune.programs.protocol import LineSplitter, Message, parse_report
from forktune.programs.template import render


def split(chunks):
    splitter = LineSplitter()
    return [line for chunk in [*filter(None, chunks), b""] for line in splitter.feed(chunk)]


def cut(data, places):
    ends = sorted(place % (len(data) + 1) for place in places)
    return [data[start:end] for start, end in zip([0, *ends], [*ends, len(data)], strict=True)]


places = st.lists(st.integers(0, 10**4), max_size=12)
pieces = st.sampled_from([b"\r", b"\n", b"\r\n", b"a", "é".encode(), b"\xff", b"\x1b[1m", b"\0"])
messages = st.builds(
    Message,
    value=st.floats(allow_nan=False),
    step=st.none() | st.integers(0, 10**12),
    checkpoint=st.none() | st.text(min_size=1) | st.sampled_from(["nan inf .5", "forktune: {}"]),
    wait=st.booleans(),
    metrics=st.none(),
    cost=st.none(),
    constraints=st.none() | st.just({"nan size": -0.5}),
)
noise = st.sampled_from(["", "loss 0.5\n", "\r 50%|##  |\r", "\r 50%|##  |", "\x1b[32m", "  "])


@given(st.lists(pieces).map(b"".join), places)
def test_lines_do_not_depend_on_how_the_bytes_arrive(data, where):
    assert split(cut(data, where)) == split([data])


@given(st.lists(st.tuples(noise, messages, st.sampled_from(["\n", "\r\n"]))), places, st.booleans())
def test_each_report_is_read_once_whatever_surrounds_it(entries, where, last_newline):
    text = "".join(
        f"{before}forktune: {json.dumps(message._asdict())}{end}"
        for before, message, end in entries
    )
    lines = split(cut((text if last_newline else text.rstrip()).encode(), where))
    read = [message for line in lines if (message := parse_report(line.text))]
    assert read == [message for _, message, _ in entries]


json_values = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(Message._fields), inner),
    max_leaves=6,
)


@given(st.text() | json_values.map(json.dumps) | st.just("[" * 50_000))
def test_any_report_line_is_understood_or_quoted(body):
    try:
        outcome = parse_report(f"forktune: {body}")
    except ft.InvalidArgumentError as error:
        outcome = str(error)
    assert isinstance(outcome, Message) or f"forktune: {body[:200]}" in outcome


@pytest.mark.parametrize(
    ("written", "value"),
    [("-nan", math.nan), ("NA", math.nan), ("Inf", math.inf), ("-inf", -math.inf), ("-.5", -0.5)],
)
def test_numbers_are_read_as_other_languages_print_them(written, value):
    assert repr(parse_report(f'forktune: {{"value": {written}}}').value) == repr(value)


@pytest.mark.slow
def test_a_100_mb_line_costs_bounded_memory_and_hides_no_report():
    tracemalloc.start()
    try:
        splitter, chunk = LineSplitter(), b"x" * 65_536
        assert not any(list(splitter.feed(chunk)) for _ in range(1526))
        [line] = splitter.feed(b'forktune: {"value": 1}\n')
        assert tracemalloc.get_traced_memory()[1] < 10**6
    finally:
        tracemalloc.stop()
    assert parse_report(line.text) == Message(1)


@given(st.text(), st.text(st.characters(exclude_characters="{}")), st.text())
def test_a_value_stays_text_and_one_argument(value, around, other):
    values = {"a": value, "b": other}
    assert render([f"{around}{{a}}{around}", "{b}"], values) == [around + value + around, other]


@given(st.floats(allow_nan=False) | st.integers())
def test_a_number_is_passed_at_full_precision(number):
    assert type(number)(render(["{n}"], {"n": number})[0]) == number


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (["{on?--amp}", "{off?--amp}", "{!off?--no-amp}"], ["--amp", "--no-amp"]),
        (["{none?--resume={none}}", "{lr?--lr={lr:.1e}}"], ["--lr=2.5e-01"]),
        (["--on={on}", "{none}", "{model.depth}"], ["--on=true", "", "3"]),
        (
            ['{"opt": {"lr": {lr}}}', "{{lr}}", "{{ print {lr} }}"],
            ['{"opt": {"lr": 0.25}}', "{lr}", "{ print 0.25 }"],
        ),
        (
            ["echo ${HOME} ${X:-y} {lr}", "{}", "{1,2}"],
            ["echo ${HOME} ${X:-y} 0.25", "{}", "{1,2}"],
        ),
    ],
)
def test_a_template_is_filled_in_with_the_parameters(command, expected):
    values = {"on": True, "off": False, "none": None, "lr": 0.25, "model.depth": 3}
    assert render(command, values) == expected
