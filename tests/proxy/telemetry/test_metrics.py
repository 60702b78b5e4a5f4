import pytest

from tokenweir.telemetry.entry import Entry
from tokenweir.telemetry.metrics import MAX_MODEL_LABELS, MAX_TOOL_LABELS, Metrics


async def test_a_request_shows_in_the_metrics(proxy):
    await proxy.chat()
    page = await proxy.metrics()
    assert 'tokenweir_cost_usd_total{app="default",model="strong",team=""} 0.0025' in page
    assert 'tokenweir_tokens_total{app="default",model="strong",type="output"} 50.0' in page


async def test_callers_cannot_grow_the_labels():
    metrics = Metrics()
    for number in range(1000):
        name = f"name-{number}"
        metrics(Entry(time=0, request_id="", model=name, status=200, scene=name, tools=(name,)))
    metrics.flush()
    (requests,) = (m for m in metrics.registry.collect() if m.name == "tokenweir_requests")
    assert len({sample.labels["model"] for sample in requests.samples}) == MAX_MODEL_LABELS + 1
    assert metrics.page().count(b"tokenweir_tool_calls_total{") == MAX_TOOL_LABELS + 1


@pytest.mark.parametrize("outcome", ["local", "shared", "upstream_too_slow"])
async def test_only_a_model_that_a_vendor_served_uses_up_a_label(outcome):
    metrics = Metrics()
    for number in range(MAX_MODEL_LABELS):
        metrics(
            Entry(time=0, request_id="", model=f"made-up-{number}", status=200, outcome=outcome)
        )
    metrics(Entry(time=0, request_id="", model="strong", status=200))
    metrics.flush()
    assert b'model="strong"' in metrics.page()
    assert b"made-up" not in metrics.page()
