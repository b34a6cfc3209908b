import json
import runpy
from pathlib import Path
from types import SimpleNamespace

rehearse = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "rehearse.py")))


def test_the_support_table_is_drawn_from_a_record_with_no_failure():
    record = json.loads(rehearse.RECORD.read_text(encoding="utf-8"))
    assert rehearse.PAGE.read_text(encoding="utf-8") == rehearse.page_for(record), "run scripts/rehearse.py --draw"
    assert len(record["rehearsals"]) == len(rehearse.GPUS)
    assert all(each["passed"] > 0 and each["failed"] == 0 for each in record["rehearsals"])


def test_a_runner_that_crashes_counts_as_a_failure():
    assert rehearse.count_tests(["false"], "--report=") == {"failed": 1}
