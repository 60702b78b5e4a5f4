import pytest

DAMAGE = {
    "truncated": lambda whole: whole[: len(whole) // 2],
    "overwritten": lambda whole: b"not a database" * 100,
    "a bad page": lambda whole: whole[:4096] + b"\xff" * 4096 + whole[8192:],
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("part", ["state", "spool"])
async def test_a_damaged_file_is_named_and_set_aside(start_proxy, tmp_path, part, damage):
    first = await start_proxy()
    await first.chat()
    await first.client.close()
    path = tmp_path / "data" / f"{part}.sqlite"
    path.write_bytes(damaged := DAMAGE[damage](path.read_bytes()))
    proxy = await start_proxy()
    assert str(path) in proxy.services.health.problems[part]
    assert damaged in [each.read_bytes() for each in path.parent.glob(f"{path.name}.damaged-*")]
    await proxy.chat()
    assert (await (await proxy.client.get("/api/report")).json())["totals"]["requests"] == 2
