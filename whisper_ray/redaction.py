"""Removes secrets from any text, on its way to a message, a log, a stored file or MLflow.

`redact` is for prose, in which an address ends at a space. `without_secrets` and `holds_secret`
are for a value that is one address, whose password may hold anything. All take linear time.
"""

import os
import re
import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager, redirect_stderr
from typing import Any
from urllib.parse import unquote

_HIDDEN = "..."
# After a scheme. pathlib makes one slash of the two.
_START = r"(?:(?<=://)|(?<=https:/)|(?<=\w:/)(?=[^/:]{1,256}+:))"
_USER = r"(?!\[)[^/:\s]*+:"
_NO_PORT = r"(?!\d*+(?:[/?#&\s,;.:)\]'\"]|$))"

_LOGIN = re.compile(rf"{_START}(?:(?P<password>{_USER})|[^/:]*@)")
_CUT_LOGIN = re.compile(rf"(?<=://){_USER}{_NO_PORT}[^@]*+$")  # as at a space, by the shell
_SPACED_LOGIN = re.compile(rf"(?<=://){_USER}{_NO_PORT}[^@\n]{{0,256}}+@\S*+")
_BARE_LOGIN = re.compile(r"[\w.%+-]++:(?!/).*@", re.DOTALL)
_ADDRESS = re.compile(r"\w:/\S*+")
_ENDPOINT = re.compile(r"(?i)(endpoint_override=(?:\w++(?:://|%3A%2F%2F))?)([^&\s]*+)")
_OPTION = re.compile(
    r"(?i)([?&;#](?=[\w.-]*?(?:token|secret|key|pass|pwd|sig|credential|auth))[\w.-]++=)"
    r"([^&\s\"']++)"
)
_TOKEN = re.compile(r"\bhf_[A-Za-z0-9]{20,}+|(?<=\bBearer )[\w.~+/=-]{16,}+")
_SECRET_NAME = re.compile(r"(?i)(?:TOKEN|SECRET|PASSWORD|PASSWD|_PWD|_KEY)$")
_ADDRESS_NAME = re.compile(r"(?i)(?:URI|URL|URL_S3|ADDRESS|ENDPOINT|HOST|PROXY)$")

_known: list[tuple[str, str]] = []  # each secret, longest first, and what takes its place


def redact(text: str) -> str:
    for secret, shown in _known:
        text = text.replace(secret, shown)
    if "@" in text:
        text = _ADDRESS.sub(lambda found: _without_login(found[0]), text)
        text = _SPACED_LOGIN.sub(lambda found: found[0].rpartition("@")[2], text)
    return _TOKEN.sub(_HIDDEN, _without_options(text))


def without_secrets(address: str) -> str:
    """Without its login, and without any of its options."""
    address = _without_login(address).removeprefix(bare_login(address))
    return _CUT_LOGIN.sub(_HIDDEN, address.partition("?")[0])


def holds_secret(address: str) -> bool:
    """Whether it is a URI with a login or a signature. A file's name never is."""
    return ":/" in address and any(
        _without_options(_without_login(spelt)) != spelt or _CUT_LOGIN.search(spelt)
        for spelt in (address, unquote(address))
    )


def bare_login(address: str) -> str:
    """The `USER:PASSWORD@` that starts an address with no scheme; empty if there is none."""
    return found[0] if (found := _BARE_LOGIN.match(address)) else ""


def learn_secrets(*addresses: str) -> None:
    """Those of the environment and of these addresses are then hidden wherever they appear.

    A library may quote a password alone, or the part of one that it took for a host.
    """
    named = [value for name, value in os.environ.items() if _ADDRESS_NAME.search(name)]
    values = [value for name, value in os.environ.items() if _SECRET_NAME.search(name)]
    known: dict[str, str] = {}
    for address in (*addresses, *named):
        if login := bare_login(address) or address[_login_in(address)]:
            password = login[:-1].split(":", 1)[-1]
            values += [password, unquote(password), *re.split(r"[/@#?:\s]", password)[:16]]
            known |= {login: ""} if ":" in login else {}
        values += [value for _, value in _OPTION.findall(address)[:16]]
    # To hide a short or plain word everywhere would garble messages, and so give it away.
    known |= {value: _HIDDEN for value in values if not re.fullmatch(r".{0,5}|[a-z]{,11}", value)}
    _known[:] = sorted(known.items(), key=lambda item: -len(item[0]))


def _login_in(address: str) -> slice:
    """A password may hold a / or an @, so it runs to the last @."""
    end = address.rfind("@") + 1
    if not (found := _LOGIN.search(address, 0, end)):
        return slice(0)
    return slice(found.start(), end if found["password"] else found.end())


def _without_login(address: str) -> str:
    login = _login_in(address)
    return address[: login.start or 0] + address[login.stop :]


def _without_options(text: str) -> str:
    text = _ENDPOINT.sub(lambda found: found[1] + re.split("@|%40", found[2])[-1], text)
    return _OPTION.sub(rf"\1{_HIDDEN}", text)


class RedactedStream:
    """A text stream that passes on all but the secrets."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(redact(text))
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def redacted_stderr() -> AbstractContextManager[Any]:
    stream: Any = RedactedStream(sys.stderr)
    return redirect_stderr(stream)


learn_secrets()
