import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from corpus import NO_CORPUS

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

SLOW_FOLDERS = [Path(__file__).with_name(name) for name in ("browser", "peer")]


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="Also run the tests that are marked slow.")


def pytest_itemcollected(item):
    if any(item.path.is_relative_to(folder) for folder in SLOW_FOLDERS):
        item.add_marker(pytest.mark.slow)
    if sys.platform == "win32" and item.get_closest_marker("posix"):
        item.add_marker(pytest.mark.skip("It needs the shell, the signals, the links or the locks of POSIX."))


def pytest_collection_modifyitems(config, items):
    if not (config.getoption("slow") or config.getoption("file_or_dir")):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


def pytest_configure():
    if (named := os.environ.get("LOWERLENS_CORPUS")) and not Path(named).is_dir():
        raise pytest.UsageError(f"LOWERLENS_CORPUS names {named}, which is not a folder.")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _without_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _without_skip((yield))


def _without_skip(report):
    """CI installs everything that a test can ask for but the corpus, so there any other skip is a failure."""
    if report.skipped and os.environ.get("LOWERLENS_NO_SKIPS") and NO_CORPUS not in str(report.longrepr):
        report.outcome, report.longrepr = "failed", f"Skipped, which CI does not allow: {report.longrepr}"
    return report


def pytest_make_parametrize_id(val, argname):
    """Bytes can hold the time, as gzip's do, and parallel workers must agree on each test's name."""
    return argname if isinstance(val, bytes) else None
