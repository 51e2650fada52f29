"""A pytest plugin. With `--strict-skips`, as in CI, a skip whose reason is not listed here is a failure."""

import pytest

EXPECTED = {
    "needs AVX-512": "it depends on the processor",
    "this processor has no narrower vectors": "it depends on the processor",
    "this processor cannot flush subnormals": "it depends on the processor",
    "this file system has no nameless files": "it depends on the file system",
    "needs permissions that bind": "CI may run as root",
    "needs aarch64-linux-gnu-gcc": "the workflow's Arm job compiles natively",
    "needs qemu-aarch64": "the workflow's Arm job runs natively",
    "needs clang-19": "one Clang is enough for each run",
    "needs avr-gcc": "too large to install for each run",
    "needs simavr": "of no use without avr-gcc",
    "needs arduino-builder": "of no use without avr-gcc",
    "needs arm-none-eabi-gcc": "too large to install for each run",
    "needs qemu-system-arm": "of no use without arm-none-eabi-gcc",
    "needs pdflatex": "too large to install for each run",
    "needs tflite-micro": "it is built for Linux on x86-64 alone",
    "needs LiteRT": "its default kernels round otherwise on other processors",
    "needs a font": "a bare container has none",
}


def pytest_addoption(parser):
    parser.addoption(
        "--strict-skips", action="store_true", help=f"fail on a skip not listed in {__name__}.py"
    )


def judged(report, config):
    if config.getoption("strict_skips") and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if reason not in EXPECTED:
            report.outcome = "failed"
            report.longrepr = f"unexpected skip: {reason}; provide it, or list it in tests/{__name__}.py"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return judged((yield), item.config)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report(collector):
    return judged((yield), collector.config)
