"""Who may use the console: a browser that was given the token, and only through the console's own pages."""

import re
from dataclasses import dataclass, field
from functools import partial
from secrets import compare_digest, token_hex, token_urlsafe
from urllib.parse import quote, urlsplit

from flask import Flask, abort, redirect, render_template, request
from flask.typing import ResponseReturnValue
from werkzeug import Response

from fedids.errors import FedidsError

COOKIE = "fedids"
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
"""On any port, since an SSH tunnel may listen on another."""
_PROXY = re.compile(r"https?://([a-z0-9.-]+|\[[0-9a-f:]+\])(:\d+)?")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # with "no-referrer", a browser would give a form's origin as "null"
    "X-Content-Type-Options": "nosniff",
}


def proxy_origin(url: str) -> str:
    """A proxy's address, as a browser writes it in the Origin header."""
    origin = url.lower().removesuffix("/")
    origin = origin.removesuffix(":443" if origin.startswith("https:") else ":80")
    if not _PROXY.fullmatch(origin):
        raise FedidsError(f"Give the proxy's address with no path, such as https://ids.example.org, and not {url!r}.")
    return origin


@dataclass(frozen=True)
class Access:
    """The token is exchanged for a cookie, and both last as long as the process.

    A browser sends a host's cookies to all of its ports. So the pages lie under a random path, `home`, and the cookie
    is for that path alone: another server on this host is not sent it, and two consoles do not replace each other's.
    """

    proxy: str | None = None
    token: str = field(default_factory=partial(token_urlsafe, 24), repr=False)
    home: str = field(default_factory=lambda: f"/{token_hex(8)}/", repr=False)
    _cookie: str = field(default_factory=token_urlsafe, repr=False)

    def guard(self, app: Flask) -> None:
        app.before_request(self._check)
        app.after_request(_with_headers)

    def _check(self) -> ResponseReturnValue | None:
        host, origin = request.headers.get("Host", "").lower(), request.origin
        is_local = _LOOPBACK.fullmatch(host)
        if not is_local and not (self.proxy and host == urlsplit(self.proxy).netloc):
            abort(403, "The console does not answer to this host name. Behind a proxy, start it with --proxy URL.")
        own_origins = filter(None, (is_local and f"http://{host}", self.proxy))
        if (origin is not None or request.method not in ("GET", "HEAD")) and origin not in own_origins:
            abort(403, "This request is not from the console's own pages. Behind a proxy, start it with --proxy URL.")
        if request.endpoint in ("static", "theme"):
            return None
        if any(_is_same(cookie, self._cookie) for cookie in request.cookies.getlist(COOKIE)):
            return None
        return self._sign_in()

    def _sign_in(self) -> ResponseReturnValue:
        """A link from before a restart leads on to the same page under the new path."""
        token = request.values.get("token")
        if token is None or not _is_same(token.strip(), self.token):
            return render_template("sign_in.html", is_wrong=token is not None), 401
        page = quote(request.path.removeprefix("/").partition("/")[2])
        response = redirect(self.home + page, 303)
        is_secure = bool(self.proxy and self.proxy.startswith("https:") and not _LOOPBACK.fullmatch(request.host))
        response.set_cookie(COOKIE, self._cookie, path=self.home, secure=is_secure, httponly=True, samesite="Lax")
        return response


def _is_same(given: str, secret: str) -> bool:
    return compare_digest(given.encode(errors="replace"), secret.encode())


def _with_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response
