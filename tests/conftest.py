import itertools
import os
import secrets
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import psutil
import pytest
from dashboards import Dashboard
from hypothesis import HealthCheck, settings

import page_studies
import services
import support

pytest_plugins = ["tiers", "cluster_fixtures"]

# Collecting the doctests imports Ray and the trackers, which read these only then.
os.environ.update(services.ray_environment() | services.NO_TELEMETRY)
# Keras would look for TensorFlow.
os.environ.setdefault("KERAS_BACKEND", "torch")

# A shell's background job ignores SIGINT, and so would every process that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

collect_ignore = ["fixtures", "helpers"]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["inline", "process"])
def executor(request):
    return request.param


@pytest.fixture(params=[":memory:", "study.db"])
def storage(request):
    return request.param


@pytest.fixture(scope="session")
def postgres_server():
    with services.Postgres() as server:
        yield server


@pytest.fixture
def postgres(postgres_server):
    """The URL of an empty database."""
    return postgres_server.new_url()


@pytest.fixture(params=["sqlite", "postgres"])
def database(request):
    return "forktune.db" if request.param == "sqlite" else request.getfixturevalue("postgres")


@pytest.fixture(scope="session")
def s3():
    with services.s3_server():
        import s3fs

        yield s3fs.S3FileSystem(use_listings_cache=False)


@pytest.fixture
def bucket(s3):
    """The URL of an empty bucket."""
    s3.mkdir(name := f"b{secrets.token_hex(6)}")
    return f"s3://{name}"


# Not for the session, as other tests count this process's children. Its actors must know of S3.
@pytest.fixture(scope="module")
def ray_cluster(s3):
    with services.ray_cluster(num_cpus=5, num_gpus=2) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def dask_client(s3):
    with services.dask_cluster() as client:
        yield client


_PLACES = list(itertools.product(support.STORAGES, support.EXECUTORS))


@pytest.fixture(
    params=_PLACES if "FORKTUNE_TEST_EVERYWHERE" in os.environ else _PLACES[:1], ids="-".join
)
def everywhere(request, monkeypatch):
    """On demand, moves `support`'s studies to each storage, and its runs to each executor."""
    support.move(request, monkeypatch, *request.param)


# By module, since Playwright keeps an event loop running that other tests must not meet.
@pytest.fixture(scope="module")
def browser():
    # Imported here, so that the core tests run without Playwright.
    from browsing import chromium

    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """One of `page_studies.ALL`, made once, and its database. Leave them as they are."""
    folder, made = tmp_path_factory.mktemp("studies"), {}

    def get(name):
        database = folder / f"{name}.db"
        if name not in made:
            made[name] = page_studies.ALL[name](database)
        return made[name], database

    yield get
    for study in made.values():
        study.close()


@pytest.fixture
def launch(tmp_path):
    """Start a Python script as a user would. Whatever is still alive afterwards is killed."""
    started = []

    def start(source, *arguments, loopback_only=False, **options):
        script = tmp_path / f"script_{len(started)}.py"
        script.write_text(textwrap.dedent(source))
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
        if loopback_only:
            services.program("ip", script="install-slurm", folders=["/usr/sbin"])
        command = [*services.LOOPBACK_ONLY * loopback_only, sys.executable, script]
        started.append(psutil.Popen([*command, *map(str, arguments)], **options))
        return started[-1]

    yield start
    for process in started:
        with process:
            if process.poll() is None:
                process.kill()


@pytest.fixture
def report_of(browser):
    """Write a study's page, and open it."""
    from forktune import plots

    from browsing import Tab

    made = []

    def get(study, **options):
        plots.write_report(study, "report.html")
        made.append(Tab(browser, Path("report.html").resolve().as_uri(), **options))
        return made[-1].settle()

    yield get
    for tab in made:
        tab.page.close()
        assert tab.errors == []


@pytest.fixture
def dashboard():
    started = []

    def start(*options, source="study.db"):
        started.append(Dashboard(source, "--port", "0", *options))
        assert started[-1].url, started[-1].process.communicate()[1]
        return started[-1]

    yield start
    for each in started:
        with each.process:
            if each.process.poll() is None:
                each.process.kill()
