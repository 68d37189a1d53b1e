"""The commands `lineage`, `best` and `export`."""

import csv
import json
from pathlib import Path

import forktune as ft

from support import command, run


def family_study():
    def objective(trial):
        trial.suggest_int("x", 1, 10**6)
        trial.load_state()
        for step in trial.steps():
            trial.report({(1, 1): 9, (0, 2): 9}.get((trial.number, step), 0), step, state=0)

    scheduler = ft.Pbt(1, sync=True, bottom_fraction=0.5, top_fraction=0.5)
    study = ft.Study("s", horizon=3, scheduler=scheduler, rehearse=False)
    run(study, objective, trials=2)
    return study


def test_lineage_draws_the_tree_and_best_gives_full_precision():
    study = family_study()
    rows = [
        line[:20].split()[:3] for line in command("lineage", "forktune.db", 3).stdout.splitlines()
    ]
    assert rows[1:] == [["*", "0", "pruned"], ["*", "└─", "2"], ["*", "└─", "3"]]
    assert [
        t["number"] for t in json.loads(command("lineage", "forktune.db", 3, "--json").stdout)
    ] == [0, 2, 3]
    assert (
        json.loads(command("best", "forktune.db", "--json").stdout)["params"] == study.best.params
    )
    assert f"x           {study.best.params['x']}\n" in command("best", "forktune.db").stdout


def test_export_keeps_numbers_and_defuses_formulas():
    study = ft.Study("s")
    trial = study.ask()
    trial.suggest_categorical("=name", ['=HYPERLINK("x"),é\n'])
    trial.suggest_int("n", -3, -3)
    trial.set_attr("note", " @SUM(A1)")
    trial.report(-0.1, 2)
    study.tell(trial, error="-1+cmd")
    for arguments in (["out.csv"], ["long.csv", "--reports"], ["out.json"]):
        assert command("export", "forktune.db", *arguments).stdout == ""
    with Path("out.csv").open(encoding="utf-8-sig", newline="") as file:
        [row] = csv.DictReader(file)
    assert (row["params.=name"], row["params.n"]) == ('\'=HYPERLINK("x"),é\n', "-3")
    assert (row["attrs.note"], row["reason"]) == ("' @SUM(A1)", "'-1+cmd")
    assert Path("long.csv").read_text("utf-8-sig").split() == [
        "number,replicate,step,value",
        "0,0,2,-0.1",
    ]
    assert Path("out.json").read_text() == command("show", "forktune.db", "--json").stdout
    assert ".csv or .json" in command("export", "forktune.db", "out.xlsx").stderr
    assert "No such file" in command("export", "forktune.db", "no/out.csv").stderr
