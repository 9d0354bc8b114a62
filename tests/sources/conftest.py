import json
from contextlib import closing

import pytest

from tasktime.settings import Settings, task_types_of
from tasktime.sources.timings import HowToRead, Timings


@pytest.fixture
def read(tmp_path):
    """Reads bytes, text, or JSON values a line each. Gives the samples and the rows skipped."""

    def read(content, *, endpoints=None, fields=None, **how):
        if not isinstance(content, str | bytes):
            content = "\n".join(map(json.dumps, content))
        (path := tmp_path / "timings").write_bytes(content.encode() if isinstance(content, str) else content)
        fields = {"gpu_name": "G", "gpu_vram": 24} if fields is None else fields
        with closing(
            Timings([str(path)], HowToRead(fields, **how), endpoints or {}, task_types_of(Settings()))
        ) as timings:
            return list(timings.spool.samples()), timings.spool.skipped

    return read
