"""Signs a test's client in to the admin pages."""

from tokenweir.access.admin_token import token_file

ADMIN_PATHS = "/metrics", "/api/", "/dashboard"


def admin_token(config):
    if config.admin_token:
        return config.admin_token.get_secret_value()
    return token_file(config).read_text().strip()


def signing_in(token):
    """A client middleware. Other paths never get the token, where it would pass for a key."""

    async def add_token(request, send):
        if request.url.path.startswith(ADMIN_PATHS):
            request.headers.setdefault("Authorization", f"Bearer {token()}")
        return await send(request)

    return add_token
