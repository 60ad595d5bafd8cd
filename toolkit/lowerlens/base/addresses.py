"""Addresses such as `https://…` and `hf://…`, and the form in which one may be shown.

A login or a query can be a secret that grants access to the file, so it appears only in the request itself.
"""

import re
from typing import TypeGuard

# A scheme of one letter would be a Windows drive.
_SCHEME = r"[A-Za-z][A-Za-z0-9+.-]{1,30}"
# A Path collapses the two slashes into one.
_FETCHED_AS_PATH = r"(?i:https?|hf):[/\\]"
_ADDRESS = re.compile(rf" *{_SCHEME}://.*\s*")
_START = re.compile(rf"{_SCHEME}://|{_FETCHED_AS_PATH}")
_IN_TEXT = re.compile(rf"""(?<![\w+.-])(?:{_START.pattern})[^\s"<>]*(?<![.,:;')\]])""")
# A password that was pasted unescaped can hold a slash. It is recognized because it stands where only a port's digits
# may.
_LOGIN = re.compile(r"^(?:[^/\\?#@\[:]*:(?!\d*(?:[/\\?#]|$)).*?@)?(?:[^/\\?#]*@)?")


def is_address(given: object) -> TypeGuard[str]:
    """Only a string can be an address. Anything that is put together from names in a file or a folder is a Path."""
    return isinstance(given, str) and _ADDRESS.fullmatch(given) is not None


def is_on_hub(given: object) -> bool:
    return is_address(given) and given.lstrip().startswith("hf://")


def was_address(path: str) -> bool:
    """Whether it is an address, or a Path that was made from one."""
    return _START.match(path.strip()) is not None


def shown_name(given: str) -> str:
    """An address without its login, its query and its fragment. A path stays as it is."""
    if not (start := _START.match(address := given.strip())):
        return given
    return start[0] + re.split("[?#]", _LOGIN.sub("", address[start.end() :]))[0]


def has_secret(given: str) -> bool:
    return is_address(given) and shown_name(given) != given.strip().partition("#")[0]


def without_secrets(text: str) -> str:
    """A text with each address in it as `shown_name` gives it."""
    return _IN_TEXT.sub(lambda found: shown_name(found[0]) if has_secret(found[0]) else found[0], text)
