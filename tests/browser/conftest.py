import pytest

from driving import CHROMIUM, chromium, watched_page


@pytest.fixture(scope="package")
def browser():
    if not CHROMIUM:
        pytest.skip("there is no chromium on the PATH, and LOWERLENS_CHROMIUM names none")
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    with watched_page(browser) as opened:
        yield opened
