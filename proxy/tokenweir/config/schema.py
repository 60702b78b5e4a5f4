"""The JSON Schema of config.yaml, for completion in editors."""

from typing import Any, get_args

from tokenweir.config.model import Config
from tokenweir_policies.core.settings import Mode


def json_schema() -> dict[str, Any]:
    """The models' own schema, and the short forms that the loader takes too."""
    schema = Config.model_json_schema()
    kinds = schema["$defs"]
    for name, kind in kinds.items():
        if "mode" in kind["properties"]:
            kinds[name] = {"anyOf": [kind, {"enum": get_args(Mode)}]}
        elif name == "LocalizedText":
            kinds[name] = {"anyOf": [kind, {"type": "string"}]}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
