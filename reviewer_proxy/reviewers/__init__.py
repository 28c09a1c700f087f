"""The chain of reviewers, and the strategies that run it."""

import sys
from types import ModuleType

# The CEL library imports its own command line, which we never run: 8 MiB and a tenth of a second.
sys.modules.setdefault("cel.cli", ModuleType("cel.cli"))
