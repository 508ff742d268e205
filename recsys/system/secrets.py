"""Taking passwords from the environment, and keeping them out of all that is shown or stored."""

import os
import re
from urllib.parse import quote, unquote

from recsys.errors import RecsysError

MASK = "***"

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_USER = r"://[^\s:/]{0,256}:"
# A password runs to the URL's last @, since people do not escape the @, / or # in one.
_PASSWORD = r"\S{1,2048}|(?!\d+\b)[^@\n]{1,256}"
_KEY = r"(?i:(?:password|passwd|pwd|secret|token|signature|credential|[?&]sig|(?:access|api|secret)[_-]?key)(?:=|%3D))"
_VALUE = r"[^\s&;#]"
_NAME = r"\$\{\w+\}"
# In both of these, the second group is the secret.
_IN_AUTHORITY = re.compile(f"({_USER})({_NAME}|{_PASSWORD})(?=@)")
_IN_PARAMETER = re.compile(f"({_KEY})({_VALUE}+)")

# A regular expression that is found in any text that `redact` would change.
HOLDS_PASSWORD = f"{_USER}(?!{_NAME}@)(?:{_PASSWORD})@|{_KEY}(?!{_NAME}(?!{_VALUE})){_VALUE}"


def redact(text: str) -> str:
    """The text with the passwords in its URLs masked. A `${NAME}` is no secret and stays, so the URL still works."""
    for pattern in (_IN_AUTHORITY, _IN_PARAMETER):
        text = pattern.sub(lambda found: found[0] if _VARIABLE.fullmatch(found[2]) else found[1] + MASK, text)
    return text


def expand(source: str) -> str:
    """Fill in each `${NAME}` from the environment, escaped where it stands for a password in a URL."""

    def value(found: re.Match[str]) -> str:
        if found[1] not in os.environ:
            raise RecsysError(f"{redact(source)} needs the environment variable {found[1]}. Set it and run again.")
        is_password = any(found.span() == secret.span(2) for secret in _secrets(source))
        return quote(os.environ[found[1]], safe="") if is_password else os.environ[found[1]]

    return _VARIABLE.sub(value, source)


def hide_password(source: str, name: str) -> str:
    """Move the passwords typed in a URL into this process's environment, and leave a `${NAME}` for each."""
    for pattern, kind in ((_IN_AUTHORITY, "PASSWORD"), (_IN_PARAMETER, "SECRET")):
        for place, found in reversed(list(enumerate(pattern.finditer(source)))):
            if not _VARIABLE.fullmatch(found[2]):
                variable = f"RECSYS_{name.upper()}_{kind}{place or ''}"
                os.environ[variable] = unquote(found[2])
                source = f"{source[: found.start(2)]}${{{variable}}}{source[found.end(2) :]}"
    return source


def scrub(message: str, url: str) -> str:
    """Another library's message without the URL's passwords, which it may quote in any form."""
    for secret in _secrets(url):
        message = message.replace(secret[2], MASK).replace(unquote(secret[2]), MASK)
    return redact(message)


def _secrets(url: str) -> list[re.Match[str]]:
    return [*_IN_AUTHORITY.finditer(url), *_IN_PARAMETER.finditer(url)]
