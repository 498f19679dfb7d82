"""Fixtures that fail a test for any sanitizer's report, whatever the test makes of the process's
output and exit status. In a build with no sanitizer they do nothing."""

import os
from collections.abc import Iterator
from pathlib import Path

import pytest

from .server import sanitizer

# A test may ask for more memory than there is, and expect a refusal. A second signal ends the
# process without joining its threads, as it should.
_OPTIONS = {
    "ASAN_OPTIONS": "detect_leaks=1:allocator_may_return_null=1:handle_abort=1",
    "UBSAN_OPTIONS": "print_stacktrace=1",
    "TSAN_OPTIONS": "second_deadlock_stack=1:allocator_may_return_null=1:report_thread_leaks=0",
}


def _fail_on_reports(folder: Path) -> None:
    reports = []
    for path in sorted(folder.glob("report.*")):
        reports.append(path.read_text(errors="replace"))
        # A server that lives on goes on writing to the same file.
        os.truncate(path, 0)
    text = "".join(reports).replace("\0", "")
    if any("failed to allocate" not in line for line in text.splitlines()):
        pytest.fail(f"a sanitizer reported:\n{text[:20_000]}", pytrace=False)


@pytest.fixture(scope="session", autouse=True)
def sanitizer_reports(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Path]:
    """It ends after the servers that tests share, so it sees their leaks."""
    folder = tmp_path_factory.mktemp("sanitizers")
    with pytest.MonkeyPatch.context() as patch:
        for name, options in _OPTIONS.items() if sanitizer() else ():
            patch.setenv(name, f"{options}:{os.environ.get(name, '')}:log_path={folder}/report")
        yield folder
    _fail_on_reports(folder)


@pytest.fixture(autouse=True)
def check_sanitizers(request: pytest.FixtureRequest, sanitizer_reports: Path) -> Iterator[None]:
    if sanitizer() and (mark := request.node.get_closest_marker("unsanitized")):
        pytest.skip(f"{request.node.name} needs a server with no sanitizer: {mark.args[0]}")
    yield
    _fail_on_reports(sanitizer_reports)
