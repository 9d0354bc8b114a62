"""A row that a release imported is a duplicate for ever, whatever later readers learn about its file.

`import_ids.json` holds the ids that 1.0.0 gave each file's rows, under `FLAGS` and the file's own `flags`. Never
edit an id. Where a reader has since been corrected, `no_longer_read` counts the rows that it now rightly leaves out,
and `newly_read` those that the release missed.
"""

import json
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]
RECORDED = json.loads((TESTS / "released" / "import_ids.json").read_text())
FLAGS = ("--gpu-name", "RTX 4090", "--gpu-vram", "24")


@pytest.mark.parametrize("recorded", RECORDED, ids=lambda recorded: " ".join([recorded["file"], *recorded["flags"]]))
def test_a_store_that_holds_the_released_ids_takes_those_rows_for_duplicates(recorded, tasktime):
    held = "sample_id,model,completion_tokens,duration_seconds\n"
    held += "".join(f"{sample_id},any,1,1\n" for sample_id in recorded["ids"])
    assert tasktime("import", "-", *FLAGS, "--json", stdin=held.encode()).json["imported"] == len(recorded["ids"])

    summary = tasktime("import", TESTS / recorded["file"], *FLAGS, *recorded["flags"], "--json").json
    assert summary["duplicates"] == len(recorded["ids"]) - recorded.get("no_longer_read", 0)
    assert summary["imported"] == recorded.get("newly_read", 0)
