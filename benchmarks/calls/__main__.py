"""Time the named calls, or all of them, and print the table: `python -m benchmarks.calls forgetting Audit`."""

import sys

import pandas as pd

from . import call_times

table = pd.DataFrame(call_times(*sys.argv[1:]))
print(table[["call", "input", "seconds", "peer_seconds", "ratio"]].to_string(float_format="{:.3g}".format))
