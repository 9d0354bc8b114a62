"""Set up, then serve the example trace until Ctrl-C. Arguments go to `tasktime serve`."""

import argparse
import os
import subprocess
import sys

from environment import ROOT, prepare

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--port", default=os.environ.get("TASKTIME_PORT", "8765"))
options, others = parser.parse_known_args()
python, url = prepare(), f"http://127.0.0.1:{options.port}"
print(f"\nThe dashboard will be at {url}/ in a moment. Then try this in another terminal:\n")
print(f"curl '{url}/v2/models/llm/execution-time?model=smollm2-135m&min_vram=8'\n", flush=True)
store = ["--db", str(ROOT / "example.db"), "--load", str(ROOT / "examples" / "trace.csv")]
command = [str(python), "-m", "tasktime", "serve", *store, "--port", options.port, *others]
if os.name == "nt":
    sys.exit(subprocess.call(command))
os.execv(python, command)
