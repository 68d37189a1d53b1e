"""What a study saves, replays, exports and shows, held against its results."""

import base64
import csv
import gzip
import json
import math
import re
import statistics
from functools import partial
from pathlib import Path

from toy_claims import expect, same
from toy_model import DEFAULTS, Objective, read_model

import forktune as ft

from support import command, snapshot


def check_save(claims):
    """Save each time to the same folder, as a script that is run again does."""
    if not claims.winners:
        return
    trial, folder = claims.winners[0], Path("winner")
    before, had_weights = snapshot(folder), any(folder.glob("checkpoint*"))
    has_weights = claims.has_weights.get(trial.number, False)
    try:
        claims.study.save(folder, trial.number if claims.several else None)
    except (ft.NoResultError, ft.InvalidArgumentError) as error:
        expect(not has_weights, "save refuses weights that exist", error)
        expect(snapshot(folder) == before, "a save that was refused changed the folder")
        return
    saved = sorted(folder.glob("checkpoint*"))
    expect(saved or not had_weights, "save replaced a model with nothing")
    expect(saved or not has_weights, "save left the weights out")
    params, stages, score = (
        json.loads((folder / f"{name}.json").read_text())
        for name in ("params", "schedule", "score")
    )
    said = (score["trial"], tuple(score["values"]), score["step"], score["constraints"])
    expect(said == (trial.number, trial.values, trial.step, trial.constraints), "score.json", score)
    if reports := claims.reports.get(trial.number):
        stages = [(stage["from_step"], stage["params"]) for stage in stages]
        claims.check_schedule("schedule.json", stages, reports)
        last = max((report.model.history for report in reports), key=len)[-1:]
        expect(all(used.items() <= params.items() for used in last), "params.json", params, last)
        expect(same(score["metrics"].get("norm"), _norm(reports)), "the metrics in score.json")
        for place, report in zip(saved, reports, strict=False):
            expect(read_model(place) == report.weights, "save wrote other weights", report)


def check_replay(claims):
    """Train the winner again, and the trial that was forked last."""
    habits = claims.habits
    children = [trial for trial in claims.trials if trial.start_step][-1:]
    for trial in [*claims.winners[:1], *children]:
        reports = claims.reports.get(trial.number)
        is_faithful = not habits.jitters and habits.saves != "one file"
        is_faithful &= habits.returns != "best since loading"
        # One replicate may reject a fan before the next has begun, and a replay then raises.
        is_faithful &= "reject" not in habits.fates or len(trial.checkpoints) == 1
        is_faithful &= not claims.user.scenario.constrains_later
        # A fan's replicates may have met a raised horizon at different steps.
        is_raised = "raise horizon" in claims.user.done
        is_faithful &= not (habits.anneals and is_raised and len(trial.checkpoints) > 1)
        if not (reports and is_faithful) or any(map(math.isnan, trial.values)):
            continue
        try:
            again = claims.study.replay(
                Objective(habits, claims.study.directions).train, trial.number
            )
        except ft.ForktuneError as error:
            expect(False, "a replay fails", trial, error)
        expect(same(again.values, trial.values), "a replay scores otherwise", trial, again)
        for index, report in enumerate(reports):
            load, place = partial(again.load_state, index), again.checkpoints[index]
            is_given = claims.check_weights("a replay", load, place, report)
            expect(is_given or not claims.is_owed_weights(trial), "a replay has no weights", trial)


def check_outputs(claims, with_page):
    for name in ("trials.json", "trials.csv"):
        expect(command("export", "forktune.db", name).exit_code == 0, f"{name} is refused")
    for trial, row in zip(claims.trials, json.loads(Path("trials.json").read_text()), strict=True):
        values = [math.nan if each is None else each for each in row["values"] or ()]
        said = (row["step"], row["constraints"], row["checkpoint"])
        is_true = said == (trial.step, trial.constraints, trial.checkpoint)
        expect(is_true and same(values, trial.values or ()), "the JSON export", trial, row)
    with Path("trials.csv").open(encoding="utf-8-sig") as file:
        _check_rows(claims, "the CSV export", list(csv.DictReader(file)))
    printed = command("best", "forktune.db").output
    if claims.best:
        expect(re.search(rf"\btrial +{claims.best.number}\b", printed), "forktune best", printed)
    _check_defaults(claims, printed)
    if with_page:
        _check_rows(claims, "the data frame", claims.study.to_dataframe().to_dict("records"))
        _check_page(claims)


def _check_rows(claims, source, rows):
    for trial, row in zip(claims.trials, rows, strict=True):
        if reports := claims.reports.get(trial.number):
            values = ["value_0", "value_1"] if claims.several else ["value"]
            truth = dict(zip(values, trial.values, strict=True))
            truth |= {"step": trial.step, "metrics.norm": _norm(reports)}
            truth |= {"constraints.size": trial.constraints.get("size", math.nan)}
            for column, value in truth.items():
                is_true = same(_number(row.get(column)), _number(value))
                expect(is_true, f"{column} in {source}", trial, row.get(column), value)


def _check_page(claims):
    command("export", "forktune.db", "page.html")
    packed = re.search(r"H4sI[A-Za-z0-9+/=]{100,}", Path("page.html").read_text())[0]
    page = json.loads(gzip.decompress(base64.b64decode(packed)))
    table = page["table"]
    columns = {each["key"].removeprefix("trial."): each["cells"] for each in table["columns"]}
    numbers = (str(trial.number) for trial in claims.trials)
    rows = [{key: cells.get(number) for key, cells in columns.items()} for number in numbers]
    _check_rows(claims, "the page", rows)
    winners = sorted(trial.number for trial in claims.winners)
    expect(table["leaders"] == winners, "the page names other winners", table["leaders"], winners)
    _check_defaults(claims, page["summary"])


def _check_defaults(claims, text):
    for number in re.findall(r"the defaults \(trial (\d+)\)", text):
        params = claims.trials[int(number)].params
        is_true = all(params.get(name, value) == value for name, value in DEFAULTS.items())
        expect(is_true, "other values are called the defaults", params)


def _norm(reports):
    return statistics.fmean(report.model.chance("norm") for report in reports)


def _number(cell):
    return math.nan if str(cell) in ("", "None", "<NA>") else float(cell)
