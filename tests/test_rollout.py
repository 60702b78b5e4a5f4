"""Follows docs/rollout.md."""

import asyncio
import json
import os
import re
import sys
from pathlib import Path

from ruamel.yaml import YAML

from tests.support import model
from tests.support.messages import calling, orders, result, user

PAGE = (Path(__file__).parents[1] / "docs/rollout.md").read_text()


def blocks(kind):
    return re.findall(rf"```{kind}\n(.*?)```", PAGE, re.DOTALL)


async def test_every_command_works(start_replica, vendor):
    vendor.answer, shadow = model.answer, YAML(typ="safe").load(blocks("yaml")[0])
    replica = await start_replica({"cheap_model": "cheap"}, **shadow)
    messages = [user("List my orders."), calling("list_orders"), result(orders(50))]
    await replica.chat(messages, stream=True)
    await replica.stop()
    assert vendor.last.body["messages"] == messages

    request, case = blocks("json")
    tighter = json.dumps(replica.settings | {"policies": {"output_cap": {"max_tokens": 16}}})
    for name, text in {
        "request.json": request,
        "cases.jsonl": case,
        "tighter.yaml": tighter,
    }.items():
        (replica.folder / name).write_text(text)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    shell = await asyncio.create_subprocess_exec(
        *("sh", "-ec", "".join(blocks("sh"))),
        cwd=replica.folder,
        env=os.environ | {"PATH": path},
        stdout=asyncio.subprocess.PIPE,
    )
    printed = (await shell.communicate())[0].decode()
    assert shell.returncode == 0
    for expected in (
        "shadow saved usd",
        "by clean",
        "chit-chat; sent to cheap",
        "1 pass direct and 1",
    ):
        assert expected in printed
    assert "tighter.yaml" in (replica.folder / "forecast.html").read_text()
