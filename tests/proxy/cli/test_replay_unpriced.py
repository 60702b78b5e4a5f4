import json

import pytest

from tests.support.month_end import run


@pytest.mark.parametrize("kind", ["table", "html"])
def test_a_forecast_with_no_price_is_not_free(books, tmp_path, kind):
    line = {"model": "our-own", "messages": [{"role": "user", "content": "你好"}]}
    (log := tmp_path / "log.jsonl").write_text(json.dumps(line))
    printed = run(books, "replay", log, "--format", kind).stdout
    assert printed.count("unpriced") == 4
    assert "$0" not in printed
