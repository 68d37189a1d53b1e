import pytest
from playwright.sync_api import expect

from pages import studies
from pages.browsing import PATIENCE_MS, chromium

expect.set_options(timeout=PATIENCE_MS)


# By module, since Playwright keeps an event loop running that other tests must not meet.
@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="package")
def stored(tmp_path_factory):
    """One of `studies.ALL`, made once, and its database. Leave them as they are."""
    folder, made = tmp_path_factory.mktemp("studies"), {}

    def get(name):
        database = folder / f"{name}.db"
        if name not in made:
            made[name] = studies.ALL[name](database)
        return made[name], database

    yield get
    for study in made.values():
        study.close()
