"""Feed curves to a pruner, and see where it stops them."""

import math

import forktune as ft

NAN, INF = math.nan, math.inf


def complete(study, reports):
    trial = study.ask()
    for step, value in reports.items():
        assert not trial.report(value, step).stops
    study.tell(trial)


def stops(study, reports):
    trial = study.ask()
    return [trial.report(value, step).stops for step, value in reports.items()]


class Always(ft.Scheduler):
    def on_report(self, study, trial, step, values):
        return ft.Prune("Rule 1 always prunes.")


def asha_study():
    with ft.Study("s", direction="maximize", unit="epoch", scheduler=ft.AshaPruner(9)) as study:
        for value in (0.90, 0.905, 0.92, 0.93, 0.94, 0.948, 0.95, 0.96, 0.912):
            study.enqueue({"lr": value / 10})
            study.ask().report(value, 9)
    return study
