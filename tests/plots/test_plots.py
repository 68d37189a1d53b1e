"""The views from Python: figures, data frames and the notebook's summary."""

import math
from html import escape

import pytest
from IPython.core.formatters import DisplayFormatter
from plotly.graph_objects import Figure

import forktune as ft
from forktune import plots

import page_studies as studies
from support import memory_study, run, succeeded

ANY_RESULT = {"progress", "timeline", "parallel_coordinates", "slices"}
POPULATION = {"learning_curves", "family_tree", "schedule", "importance", *ANY_RESULT}
APPLY = {
    "pbt": POPULATION,
    "hostile": POPULATION,
    "asha": {"learning_curves", "importance", *ANY_RESULT},
    "fan": {"learning_curves", *ANY_RESULT},
    "two_objectives": {"pareto_front", "importance", *ANY_RESULT},
    "all_failed": {"timeline"},
    "empty": set(),
}


def trace(figure, name):
    return next(each for each in figure.data if name in (each.name, each.uid))


@pytest.mark.slow
@pytest.mark.parametrize("name", APPLY)
def test_each_plot_gives_a_figure_or_says_why_not(stored, name):
    study, _ = stored(name)
    for plot in sorted({*plots.__all__} - {"write_report"}):
        if plot in APPLY[name]:
            figure = getattr(plots, plot)(study)
            assert isinstance(figure, Figure)
            assert figure.data
            assert "<img" not in str(figure.to_dict()["layout"])
        else:
            with pytest.raises(ft.NoResultError):
                getattr(plots, plot)(study)


def test_another_trial_can_take_the_winners_place(stored):
    study, _ = stored("pbt")
    figure = plots.schedule(study, 19, params=["momentum"])
    drawn = trace(figure, "trial 19's lineage")
    assert {*drawn.y} - {None} == {params["momentum"] for _, params in study.schedule(19)}


def test_a_metric_can_take_the_values_place(stored):
    study, _ = stored("pbt")
    star = trace(plots.learning_curves(study, metric="accuracy"), "star-marks")
    assert (star.x, star.y) == ((24,), (study.best.metrics[24]["accuracy"],))


def test_several_parameters_share_one_figure_and_one_legend(stored):
    figure = plots.slices(stored("asha")[0], params=["width", "lr"])
    assert [axis.title.text for axis in figure.select_xaxes()] == ["width", "lr"]
    keyed = [each.name for each in figure.data if each.showlegend]
    assert sorted(keyed) == ["complete", "failed", "pruned", "winner"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda study: plots.slices(study, params=["rl"]), "Did you mean 'lr'"),
        (lambda study: plots.slices(study, params="lr"), "a list"),
        (lambda study: plots.learning_curves(study, metric="acuracy"), "'accuracy'"),
        (lambda study: plots.progress(study, objective_index=1), "below 1"),
        (lambda study: plots.family_tree(study, 99), "no trial 99"),
        (lambda study: plots.timeline(study.trials), "a forktune.Study"),
        (lambda study: plots.write_report(study, "pbt.db"), "ends in .html"),
        (lambda study: study.to_dataframe("steps"), "reports"),
    ],
)
def test_a_bad_argument_is_named(stored, call, message):
    with pytest.raises(ft.InvalidArgumentError, match=message):
        call(stored("pbt")[0])


@pytest.mark.parametrize(
    ("scheduler", "steps"),
    [
        (ft.HyperbandPruner(2, 2), [2, 4, 8]),
        (ft.PromotionAsha(), [1, 3, 9]),
        (ft.Patient(ft.AshaPruner(3), 2), [3, 9]),
        (ft.MedianPruner(warmup=4), []),
        (ft.NopScheduler(), []),
    ],
)
def test_the_scheduler_is_asked_where_it_acts(scheduler, steps):
    study = studies.study_in(":memory:", "s", horizon=12, scheduler=scheduler)
    run(study, studies.descend, trials=12)
    assert [shape.x0 for shape in plots.learning_curves(study).layout.shapes] == steps


def test_an_unknown_scheduler_is_marked_where_it_acted():
    class AtFive(ft.Scheduler):
        def on_report(self, study, trial, step, values):
            return ft.Prune("It is odd.") if step == 5 and trial.number % 2 else ft.Continue()

    run(studies.study_in("s.db", "s", horizon=8, scheduler=AtFive()), studies.descend, trials=3)
    figure = plots.learning_curves(ft.load("s", "s.db"))
    assert [shape.x0 for shape in figure.layout.shapes] == [5]


@pytest.mark.parametrize(
    "settings",
    [
        {"scheduler": ft.Pbt(2, sync=True, restart=ft.Fresh())},
        {"scheduler": ft.Pbt(2, sync=True), "replicates": 2},
        {"scheduler": ft.PromotionAsha()},
        {"scheduler": ft.WilcoxonPruner(), "unit": "instance"},
    ],
)
def test_progress_counts_steps_as_the_budget_does(settings):
    study = studies.study_in(":memory:", "s", horizon=8, **settings)
    summary = run(study, studies.descend, trials=6)
    stairs = trace(plots.progress(study), "best complete trial")
    assert (stairs.x[-1], stairs.y[-1]) == (summary.steps, study.best.value)
    plots.write_report(study, "report.html")


def test_progress_marks_a_paused_trial_where_it_paused():
    study = studies.study_in(":memory:", "s", horizon=9, scheduler=ft.PromotionAsha())
    run(study, studies.descend, trials=6)
    marks = trace(plots.progress(study), "paused")
    paused = {trial.number: trial.value for trial in study.trials if trial.state == "paused"}
    assert dict(zip(marks.customdata, marks.y, strict=True)) == paused
    # Trials 0 and 1 had trained a step each, and only 0 was resumed.
    assert (marks.customdata[0], marks.x[0]) == (1, 2)


def test_workers_have_a_lane_each_and_asked_work_shares_as_few_as_it_can():
    study = memory_study()
    run(study, lambda trial: 1.0, trials=2, workers=2)
    first, _ = study.ask(), study.ask()
    study.tell(first, 2.0)
    study.ask()
    figure = plots.timeline(study)
    names = figure.layout.yaxis.ticktext
    lanes = {
        n: names[y] for bars in figure.data for n, y in zip(bars.customdata, bars.y, strict=True)
    }
    assert [lanes[number] for number in (2, 3, 4)] == ["asked 0", "asked 1", "asked 0"]
    assert lanes[0].endswith(("/0", "/1"))


def test_a_frame_of_trials_keeps_each_parameters_type(stored):
    study, _ = stored("asha")
    frame, trials = study.to_dataframe(), study.trials
    assert frame["state"].tolist() == [trial.state.value for trial in trials]
    assert frame["params.lr"].tolist() == [trial.params["lr"] for trial in trials]
    assert frame["value"].idxmax() == study.best.number
    kinds = frame.dtypes[["number", "value", "parent", "params.width", "params.lr"]]
    assert list(map(str, kinds)) == ["int64", "float64", "Int64", "int64", "float64"]
    assert frame["params.nesterov"].tolist() == [trial.params.get("nesterov") for trial in trials]


def test_a_frame_of_reports_has_each_replicate_objective_and_metric():
    def objective(trial):
        for step in trial.steps():
            metrics = {"speed": 7.0} if step == 2 else None
            trial.report((step, trial.replicate), step, metrics=metrics)

    study = memory_study(direction=["minimize", "maximize"], horizon=2, replicates=2)
    assert len(study.to_dataframe()) == len(study.to_dataframe("reports")) == 0
    run(study, objective, trials=1)
    frame = study.to_dataframe("reports")
    assert list(frame) == ["number", "replicate", "step", "value_0", "value_1", "metrics.speed"]
    rows = [[0, 0, 1, 1, 0, -1], [0, 0, 2, 2, 0, 7], [0, 1, 1, 1, 1, -1], [0, 1, 2, 2, 1, 7]]
    assert frame.fillna(-1).to_numpy().tolist() == rows
    assert math.isnan(frame["metrics.speed"][0])


def test_a_notebook_shows_the_summary_with_users_text_as_text(stored):
    study, _ = stored("hostile")
    html = DisplayFormatter().format(study)[0]["text/html"]
    assert f">{study.best.value:.6g}<" in html
    assert f"ValueError: {escape(studies.MARKUP)}" in html
    assert not any(markup in html for markup in ("<img", "<script", "<button", "hostile.db"))


def test_without_the_extra_the_summary_works_and_the_rest_says_what_to_install(launch):
    script = """
        import sys
        sys.modules.update(dict.fromkeys(["plotly", "pandas", "starlette", "uvicorn"]))
        import forktune as ft
        from forktune.cli.main import main

        study = ft.Study("s")
        assert "Best value" in study._repr_html_()
        for attempt in (
            study.to_dataframe,
            lambda: __import__("forktune.plots"),
            lambda: main(["export", "forktune.db", "out.html"], standalone_mode=False),
            lambda: main(["dashboard", "forktune.db"], standalone_mode=False),
        ):
            try:
                attempt()
            except Exception as error:
                print(error)
    """
    assert succeeded(launch(script)).count("pip install '.[plots]'") == 4


@pytest.mark.parametrize("name", ["progress", "slices", "learning_curves"])
def test_infeasible_trials_have_their_own_mark(name):
    def objective(trial):
        trial.set_constraint("size", 0.5 - (x := trial.suggest_float("x", 0, 1)))
        trial.report(x, 1)

    study = memory_study(horizon=1)
    run(study, objective, trials=8)
    drawn = trace(getattr(plots, name)(study), "infeasible").customdata
    assert {*drawn} == {trial.number for trial in study.trials if not trial.feasible} != set()
