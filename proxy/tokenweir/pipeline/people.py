"""Finds whose request this is, and counts it against that person's request rate."""

from contextlib import suppress

from tokenweir.apis.raw_json import split_body
from tokenweir.http.errors import ApiError
from tokenweir.ledger.days import day_of
from tokenweir.limits import rates
from tokenweir.pipeline.context import RequestContext, user_named_in
from tokenweir_policies.core.memo import offload_scan
from tokenweir_policies.core.store import Count


async def admit_person(request: RequestContext, taken_from_app: Count | None) -> None:
    """For an app with `per_user`. `taken_from_app` is this request in the app's own rate."""
    caller, entry, services = request.caller, request.entry, request.services
    if (settings := caller.app.people.settings) is None:
        return
    if caller.person is None:
        if not entry.end_user:
            with suppress(ApiError):  # an upload, or a mistake that is reported later
                body = await offload_scan(len(request.body), lambda: split_body(request.body))
                entry.end_user = user_named_in(body.fields)
        today = day_of(entry.time, services.config.timezone)
        name = services.caller_names.allowance_of(
            entry.app, entry.end_user, settings.max_names, today
        )
        caller.person = caller.app.people.person("caller", name)
        caller.book_person_on(entry)
    person = caller.person
    if limit := person.limits.requests_per_minute:
        try:
            await rates.take(
                services.store, person.id, person.title, "requests", 1, limit, entry.time
            )
        except ApiError:
            if taken_from_app:  # or one person's refused requests would use up everyone's rate
                rates.give_back(services.store, taken_from_app)
            raise
