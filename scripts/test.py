"""Set up, then run the tests. Arguments go to pytest."""

import subprocess
import sys

from environment import ROOT, prepare

command = [prepare("test"), "-m", "pytest", "--numprocesses=2", "--dist=loadgroup", *sys.argv[1:]]
sys.exit(subprocess.call(command, cwd=ROOT))
