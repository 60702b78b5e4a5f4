"""Says in plain words what a config will do."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from tokenweir.config.model import Config
from tokenweir.config.people import PerUserSettings
from tokenweir.config.redaction import shown_value
from tokenweir.http.errors import ApiError
from tokenweir.ledger import LedgerError
from tokenweir.ledger.days import day_of
from tokenweir.reports.selection import select
from tokenweir.upstreams.prices import lines_to_paste
from tokenweir.upstreams.upstream import Upstreams
from tokenweir.util.labels import some_of
from tokenweir_policies.core.policy import AnyPolicy
from tokenweir_policies.core.settings import Mode

_MAX_KINDS_OF_APP = 4


def describe(config: Config) -> str:
    return "\n".join(map(shown_value, [*_upstreams(config), *_apps(config)]))


def unpriced_models(config: Config) -> str:
    """Lists the unpriced models that the config names or the ledger has seen recently."""
    from tokenweir.reports.reading import open_ledger

    upstreams, now = Upstreams(config), time.time()
    named = [(upstream, model) for upstream in upstreams.all for model in upstream.named_models]
    with suppress(LedgerError), open_ledger(config) as queries:
        for row in queries.totals(select({"days": "30"}, day_of(now, config.timezone)), ["model"]):
            with suppress(ApiError):
                if row["unpriced"] and row["input_tokens"]:
                    named.append((upstreams.serving(row["model"]), row["model"]))
    models = sorted(
        {model for upstream, model in named if not upstream.model_info(model, now).is_known}
    )
    advice = "These models have no known price, so reports leave their cost out. Add:\n"
    return advice + lines_to_paste(list(map(shown_value, models))) if models else ""


def _upstreams(config: Config) -> Iterator[str]:
    for name, upstream in config.upstreams.items():
        key = "its own key" if upstream.api_key else "each caller's key"
        cheap = (
            upstream.cheap_model
            or "none (set cheap_model to route chit-chat and for cheaper summaries)"
        )
        models = ", ".join(upstream.models) or "failover"
        yield f"Upstream {name}: {upstream.base_url} for {models}, with {key}"
        yield f"  cheap model: {cheap}"


def _apps(config: Config) -> Iterator[str]:
    """Apps that would read the same are described once."""
    alike = defaultdict[tuple[str, ...], list[str]](list)
    for name in dict.fromkeys([config.default_app, *config.apps]):
        alike[tuple(_app_lines(config, name))].append(name)
    groups = list(alike.items())
    for lines, names in groups[:_MAX_KINDS_OF_APP]:
        yield _heading(config, names)
        yield from lines
    if rest := [name for _, names in groups[_MAX_KINDS_OF_APP:] for name in names]:
        yield f"With other settings: {some_of(rest)}. `tokenweir check --app NAME` shows one."


def describe_app(config: Config, name: str) -> str:
    return "\n".join(map(shown_value, [_heading(config, [name]), *_app_lines(config, name)]))


def _heading(config: Config, names: list[str]) -> str:
    if len(names) > 1:
        default = f"; {config.default_app} is also at /v1" if config.default_app in names else ""
        return f"Apps {some_of(names)}, at /apps/NAME/v1{default}"
    [name] = names
    return f"App {name}, at {'/v1' if name == config.default_app else f'/apps/{name}/v1'}"


def _app_lines(config: Config, name: str) -> Iterator[str]:
    chain, app = config.chain_for(name), config.apps.get(name)
    for policy in chain.policies:
        yield f"  {policy.name:<15}{_status(policy, chain.modes[policy.name], config)}"
    if app and app.issued_keys:
        yield f"  {'issued_keys':<15}on      accepts the keys of `tokenweir keys new`"
    if app and app.per_user:
        yield f"  {'per_user':<15}{_per_user_status(app.per_user)}"


def _per_user_status(settings: PerUserSettings) -> str:
    overrides = [settings.overridden_for(name) for name in settings.overrides]
    if settings.limits_anything:
        return "on      gives each person their own budget and limits"
    if any(each.limits_anything for each in overrides):
        return "on      limits only the people in per_user.overrides"
    return "idle    to switch it on, set an amount in per_user.budget or per_user.limits"


def _status(policy: AnyPolicy, mode: Mode, config: Config) -> str:
    if needed := policy.missing_setting():
        return f"idle    to switch it on, set policies.{policy.name}.{needed}"
    if mode == "enforce":
        return f"on      {policy.purpose}"
    key = "mode" if mode == config.mode else f"policies.{policy.name}.mode"
    return f"{mode:<8}to switch it on, set {key}: enforce"
