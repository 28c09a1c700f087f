"""Times every interface that users call. It takes about half an hour on an idle machine."""

import argparse
import subprocess

from benchmarks.processes import MODULE

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--litellm", help="the `litellm` program, from litellm[proxy]")
parser.add_argument("--fastmcp", help="a Python that has fastmcp")
options = parser.parse_args()
litellm = ["--litellm", options.litellm] if options.litellm else []
fastmcp = ["--fastmcp", options.fastmcp] if options.fastmcp else []

for name, *arguments in (
    ("speed", *litellm, *fastmcp),
    ("footprint", *litellm),
    ("results",),
    ("everything_on",),
    ("scaling",),
    ("learning",),
    ("console",),
):
    print(f"\n== {name}", flush=True)
    subprocess.run([*MODULE, f"benchmarks.{name}", *arguments], check=True)
