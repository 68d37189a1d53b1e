"""Every table, page and story tells a trial's one result, and its failure as it was stored."""

import csv
import json
from pathlib import Path

import pytest

import forktune as ft
from forktune import plots

from browsing import points
from support import command, run

# Loss and size at each epoch. The lowest loss of trial 0 breaks the limit of 10.
CURVES = [
    [(3.0, 5), (2.0, 8), (1.0, 12), (4.0, 9)],
    [(5.0, None), (0.5, None), (6.0, None), (7.0, None)],
]


def train(trial):
    trial.suggest_float("x", 0, 1)
    for epoch, (loss, size) in enumerate(CURVES[trial.number], 1):
        if size:
            trial.set_constraint("size", size - 10)
        trial.report(loss, epoch, metrics={"acc": epoch / 10})


@pytest.fixture
def study():
    study = ft.Study("s", horizon=4, unit="epoch", score="best")
    run(study, train, trials=2)
    return study


def test_tables_and_stories_give_the_scored_reports_metrics_and_constraints(study):
    command("export", "forktune.db", "out.csv")
    rows = csv.DictReader(Path("out.csv").read_text("utf-8-sig").splitlines())
    names = ("value", "step", "metrics.acc", "constraints.size", "unknown_constraints")
    assert [[row[name] for name in names] for row in rows] == [
        ["2.0", "2", "0.2", "-2.0", ""],
        ["0.5", "2", "0.2", "", "size"],
    ]
    unknown = command("show", "forktune.db", "--json", "--where", "feasible = unknown").stdout
    assert [trial["number"] for trial in json.loads(unknown)] == [1]
    assert study.explain(0).splitlines()[-2:] == [
        "Metrics at epoch 2: acc=0.2.",
        "Constraints at epoch 2: size=-2.",
    ]
    assert "no value for the constraint size" in study.explain(1)
    assert "no value for the constraint size" in command("best", "forktune.db", "--trial", 1).stdout


def test_the_star_is_on_the_scored_report_and_no_record_breaks_a_constraint(study):
    def drawn(figure, uid):
        [trace] = figure.select_traces({"uid": uid})
        return list(zip(trace.x, trace.y, strict=True))

    assert drawn(plots.learning_curves(study), "star-marks") == [(2, 2.0)]
    assert drawn(plots.learning_curves(study, metric="acc"), "star-marks") == [(2, 0.2)]
    assert drawn(plots.progress(study), "best-report") == [(1, 3.0), (2, 2.0), (8, 2.0)]
    assert drawn(plots.progress(study), "best-result") == [(4, 2.0), (8, 2.0)]


def edited(trial):
    return 9 + trial.suggest_float("x", 0, 1)


@pytest.mark.filterwarnings("ignore::forktune.ForktuneWarning")
def test_a_result_says_that_an_earlier_version_scored_it(study):
    run(study, edited, trials=3)
    assert study.to_dataframe()["outdated"].tolist() == [True, True, False]
    told = [study.explain(0), command("best", "forktune.db").stdout, study._repr_html_()]
    assert ["earlier version of the objective" in text for text in told] == [True] * 3
    assert "earlier version" not in study.explain(2)


def test_the_page_tells_the_same_result(study, report_of):
    tab = report_of(study)
    assert tab.text(".tile.best .detail") == "trial 0, at epoch 2"
    assert tab.texts(".scored") == [
        "Metrics at epoch 2: acc = 0.2",
        "Constraints at epoch 2: size = -2",
    ]
    assert points(tab.traces("curves")["star-marks"]) == {0: [(2, 2.0)]}
    tab.page.locator("#filter").fill("feasible = unknown")
    assert tab.listed() == [1]


def test_errors_from_one_line_are_grouped_by_their_words_and_statuses():
    messages = [
        *("Tried to allocate 20 MiB", "Tried to allocate 3.5 MiB", "No such device"),
        *("HTTP 429 from /a/1", "HTTP 429 from /b/2", "HTTP 503 from /a/1"),
        *("exit status 1 after 30 s", "exit status 137 after 30 s", "exit status 1 after 4 s"),
        *("Cannot load:\nsize mismatch", 'Cannot load:\nFile "a.py", line 1, in b\nKeyError: c'),
    ]
    study = ft.Study("s")
    for message in messages:
        try:
            raise RuntimeError(message)
        except RuntimeError as error:
            study.tell(study.ask(), error=error)

    def group(number):
        shown = command("show", "forktune.db", "--json", "--where", f"failure = {number}").stdout
        return [trial["number"] for trial in json.loads(shown)]

    assert list(map(group, range(1, 9))) == [[0, 1], [2], [3, 4], [5], [6, 8], [7], [9], [10]]
    assert "in test_scored_report.py, line" in study.explain(10)


@pytest.mark.slow
def test_optunas_best_trial_is_a_winner_that_stopped_early():
    from forktune.integrations.optuna import export_study

    study = ft.Study("s", horizon=2, score="best")
    for losses in ([3, 2], [1]):
        trial = study.ask()
        for step, loss in enumerate(losses, 1):
            trial.report(loss, step)
        study.tell(trial) if len(losses) == 2 else study.stop(trial.number)
    copy = export_study(study)
    assert (copy.best_trial.number, copy.best_value) == (study.best.number, 1) == (1, 1)
