"""The chain of reviewers, and the strategies that run it."""

import sys
from types import ModuleType


def skip_cels_command_line() -> None:
    """Saves 8 MiB and a tenth of a second. It fakes a module, so only our own processes call it."""
    sys.modules.setdefault("cel.cli", ModuleType("cel.cli"))
