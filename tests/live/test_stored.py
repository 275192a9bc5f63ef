"""Databases that earlier versions wrote, from simulated data. Add to these; never rewrite them."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.live.harness import wait_until

STORED_DIRECTORY = Path(__file__).parent / "stored"


@pytest.mark.parametrize(
    "path", sorted(STORED_DIRECTORY.glob("*.sqlite")), ids=lambda path: path.stem
)
def test_stored_database_opens_with_all_its_data(path, start_service, tmp_path):
    (tmp_path / "data").mkdir()
    shutil.copy(path, tmp_path / "data/bouts.sqlite")
    service = start_service(judge_after="2s", retention="20000d")
    for route, expected in json.loads(path.with_suffix(".json").read_text()).items():
        assert service.get(route) == expected
    # The service that wrote it was killed between an impact and the decision.
    assert wait_until(lambda: service.get("alerts", subject="undecided"))[0]["kind"] == "fall"


def test_newer_schema_is_rejected(run_command, tmp_path):
    with closing(sqlite3.connect(tmp_path / "bouts.sqlite")) as db:
        db.execute("PRAGMA user_version = 99")
    assert "Upgrade bouts" in run_command("serve", "falls", "--data-dir", tmp_path, status=2).err
