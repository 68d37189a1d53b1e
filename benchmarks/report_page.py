"""The report on a large study, beside Optuna's plot of the same curves, and the dashboard's lag.

    python benchmarks/report_page.py [--keep FILE] [large] [live]

`large` times the command `forktune export`, and Chromium from opening the file until the first
plot, and then every plot, is drawn. Optuna is given the same trials in memory, and draws only
their curves. Each time is given by the clock, and as CPU time, which a busy machine moves less.
`live` times a report until the page has drawn it, and what watching costs a study.
"""

import argparse
import math
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from random import Random
from threading import Event, Thread

import optuna
import psutil
from playwright.sync_api import TimeoutError as TookTooLong
from playwright.sync_api import sync_playwright

import forktune as ft

REPORTS = 100
SPACE = {f"x{index}": optuna.distributions.FloatDistribution(0, 1) for index in range(6)}
PATIENCE = 120
FORKTUNE = [sys.executable, "-m", "forktune"]
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
BROWSER_FLAGS = ["--disable-gpu", "--disable-quic", "--no-first-run", *QUIET]


def objective(trial):
    xs = [trial.suggest_float(name, 0, 1) for name in SPACE]
    floor = sum((x - 0.4) ** 2 / (1 + index) for index, x in enumerate(xs))
    noise = Random(trial.number)
    for step in trial.steps():
        trial.report((floor + math.exp(-step / 20)) * noise.lognormvariate(0, 0.03), step)


def filled(database, trials):
    study = ft.Study("bench", storage=database, horizon=REPORTS, sampler=ft.RandomSampler())
    study.run(objective, trials=trials, progress=False)
    return study


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def cpu_seconds():
    """Of this process and all below it, the browser's included, whether or not they have ended."""
    total = 0.0
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


def stopwatch():
    began, used = time.perf_counter(), cpu_seconds()
    return lambda: f"{time.perf_counter() - began:.1f} s ({cpu_seconds() - used:.1f} of CPU)"


def opening(browser, path, *drawn):
    """The seconds until each of these selectors matches."""
    page, times = browser.new_page(viewport={"width": 1440, "height": 900}), []
    so_far = stopwatch()
    try:
        page.goto(path.as_uri(), wait_until="commit")
        for selector in drawn:
            page.wait_for_selector(selector, state="attached", timeout=PATIENCE * 1000)
            times.append(so_far())
    except TookTooLong:
        times.append(f"over {so_far()}")
    page.close()
    return " and ".join(times)


def in_optuna(trials):
    study = optuna.create_study()
    study.add_trials(
        optuna.trial.create_trial(
            params=each.params,
            distributions=SPACE,
            value=each.value,
            intermediate_values=each.reports,
        )
        for each in trials
    )
    return study


def large(browser, folder, args):
    database, ours, theirs = args.keep or folder / "large.db", folder / "a.html", folder / "b.html"
    with filled(database, args.trials) as study:
        trials = study.trials
    print(f"{len(trials):,} trials of {REPORTS} reports: export, size, first plot and all plots")
    export = [*FORKTUNE, "export", database, ours]
    for _ in range(3):
        so_far = stopwatch()
        subprocess.run(export, check=True, capture_output=True)
        took = so_far()
        first, every = "#curves .plot:not([aria-busy])", "#views:not(:has([aria-busy]))"
        opened = opening(browser, ours, first, every)
        print(f"  forktune  {took}  {ours.stat().st_size / 1e6:.1f} MB  {opened}", flush=True)
    peer = in_optuna(trials)
    so_far = stopwatch()
    optuna.visualization.plot_intermediate_values(peer).write_html(theirs)
    took = so_far()
    opened = opening(browser, theirs, ".scatterlayer .trace")
    print(f"  Optuna    {took}  {theirs.stat().st_size / 1e6:.1f} MB  {opened}")


@contextmanager
def dashboard(database):
    command = [*FORKTUNE, "dashboard", database, "--port", "0"]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.terminate()


def lags(browser, study, url):
    """From each of some reports until its point is on the curves."""
    page, trial, rng = (
        browser.new_page(viewport={"width": 1440, "height": 900}),
        study.ask(),
        Random(0),
    )
    page.goto(url)
    drawn = """step => document.querySelector("#curves .plot")?.data?.some(
        trace => trace.uid === "running-lines" && trace.x.includes(step))"""
    for step in range(1, 12):
        trial.report(1 / step, step)
        took = seconds(partial(page.wait_for_function, drawn, arg=step, timeout=PATIENCE * 1000))
        if step > 1:  # The first waits for the page to open.
            yield took
        time.sleep(rng.random())
    page.close()


@contextmanager
def polled(url):
    """As by a browser on another machine, whose drawing costs this one nothing."""
    done = Event()

    def poll():
        while not done.wait(0.3):
            urllib.request.urlopen(url.replace("/?", "/data?")).read()

    (poller := Thread(target=poll)).start()
    yield
    done.set()
    poller.join()


def live(browser, folder, _):
    for trials in (50, 1_000):
        database = folder / f"live-{trials}.db"
        with filled(database, trials) as study, dashboard(database) as url:
            times = list(lags(browser, study, url))
        lag = f"median {statistics.median(times):.2f} s, longest {max(times):.2f} s"
        print(f"A report reaches the page, in a study of {trials:,} trials: {lag}", flush=True)
    ratios = []
    for turn in range(3):
        alone, watched = folder / f"alone-{turn}.db", folder / f"watched-{turn}.db"
        unwatched = seconds(partial(filled, alone, 300))
        filled(watched, 1).close()
        with dashboard(watched) as url, polled(url):
            ratios.append(seconds(partial(filled, watched, 301)) / unwatched)
    print("A run that only reports, watched over unwatched:", *(f"{each:.2f}" for each in ratios))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=["large", "live"])
    parser.add_argument("--trials", type=int, default=10_000)
    parser.add_argument("--keep", type=Path, help="a database for the large study, to use again")
    args = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        program = shutil.which("chromium") or sys.exit("Run scripts/install-chromium first.")
        browser = playwright.chromium.launch(executable_path=program, args=BROWSER_FLAGS)
        for part in args.parts:
            {"large": large, "live": live}[part](browser, Path(folder), args)


if __name__ == "__main__":
    main()
