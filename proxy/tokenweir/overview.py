"""Says in plain words what a config will do."""

from collections.abc import Iterator

from tokenweir.config.model import Config
from tokenweir_policies.contract import AnyPolicy, Mode


def describe(config: Config) -> str:
    return "\n".join([*_upstreams(config), *_apps(config)])


def _upstreams(config: Config) -> Iterator[str]:
    for name, upstream in config.upstreams.items():
        key = "its own key" if upstream.api_key else "each caller's key"
        cheap = (
            upstream.cheap_model
            or "none (set cheap_model to route chit-chat and for cheaper summaries)"
        )
        yield f"Upstream {name}: {upstream.base_url} for {', '.join(upstream.models)}, with {key}"
        yield f"  cheap model: {cheap}"


def _apps(config: Config) -> Iterator[str]:
    for name in dict.fromkeys([config.default_app, *config.apps]):
        chain = config.chain_for(name)
        yield f"App {name}, at {'/v1' if name == config.default_app else f'/apps/{name}/v1'}"
        for policy in chain.policies:
            yield f"  {policy.name:<13}{_status(policy, chain.modes[policy.name], config)}"


def _status(policy: AnyPolicy, mode: Mode, config: Config) -> str:
    if needed := policy.needs():
        return f"idle    to switch it on, set policies.{policy.name}.{needed}"
    if mode == "enforce":
        return f"on      {policy.purpose}"
    key = "mode" if mode == config.mode else f"policies.{policy.name}.mode"
    return f"{mode:<8}to switch it on, set {key}: enforce"
