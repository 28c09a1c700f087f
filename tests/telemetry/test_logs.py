"""The log never gets in the way of serving."""

import subprocess
import sys
from pathlib import Path

import pytest

LOGS_A_LOT = """
import structlog
from reviewer_proxy.config.settings import LogConfig
from reviewer_proxy.telemetry.logs import configure_logs

configure_logs(LogConfig())
for _ in range(1000):
    structlog.get_logger().error("more than any buffer holds")
print("went on")
"""


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_costs_only_the_lines():
    with Path("/dev/full").open("wb") as full:
        ran = subprocess.run(
            [sys.executable, "-c", LOGS_A_LOT], stdout=subprocess.PIPE, stderr=full
        )
    assert ran.stdout == b"went on\n"
