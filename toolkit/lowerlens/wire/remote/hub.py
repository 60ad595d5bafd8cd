"""Files on the Hugging Face hub. Its own file system finds them, and a `Link` reads them."""

import posixpath
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from json import JSONDecodeError
from typing import Any, TypeVar

from lowerlens.base.addresses import shown_name
from lowerlens.base.errors import FileError, UsageError
from lowerlens.wire.remote import http
from lowerlens.wire.source import Source

T = TypeVar("T")

_FORM = "hf://ORG/REPO/FILE, or hf://ORG/REPO@REVISION/FILE"
_TOKEN_ADVICE = (
    "A private or gated repository needs a token that may read it: set HF_TOKEN, or run `hf auth login`. A gated one "
    "also needs its terms accepted on the hub."
)


class _HubLink(http.Link):
    access_advice = _TOKEN_ADVICE

    def __init__(self, url: str, token: str | bool | None) -> None:
        super().__init__(url)
        self._token = token
        self.is_private |= isinstance(token, str)

    def headers(self) -> Mapping[str, str]:
        """The token is looked up each time, so that no pickle holds it."""
        from huggingface_hub.utils import get_token_to_send  # type: ignore[attr-defined]

        return {"Authorization": f"Bearer {token}"} if (token := get_token_to_send(self._token)) else {}


def open_on_hub(address: str, filesystem: Any = None) -> Source:
    """`filesystem` is that of a file which the user opened with fsspec."""
    if shown_name(address) != address:
        raise UsageError(f"an address on the hub takes no login and no query. Write {_FORM}. {_TOKEN_ADVICE}")
    hub = filesystem or _filesystem()
    if _asked(lambda: hub.info(address))["type"] != "file":
        raise FileError("is a folder. Name one of the files in it.")
    return _HubLink(_asked(lambda: hub.url(address)), hub.token).open(address)


def files_beside(address: str) -> list[str]:
    """The names of the files in its folder."""
    entries = _asked(lambda: _filesystem().ls(posixpath.dirname(address)))
    return [posixpath.basename(each["name"]) for each in entries if each["type"] == "file"]


def _filesystem() -> Any:
    """A new one, since a shared one would remember a refusal from before a login, and files from before a push."""
    try:
        from huggingface_hub import HfFileSystem
    except ImportError as error:
        raise FileError("needs the hub's client. Install it with `pip install huggingface_hub`.") from error
    return HfFileSystem(skip_instance_cache=True)


def _asked(question: Callable[[], T]) -> T:
    """In a thread, since some of the client's requests have no time limit. Its exceptions hold the token."""
    answer = Future[T]()

    def ask() -> None:
        try:
            answer.set_result(question())
        except Exception as error:  # noqa: BLE001 - Each release of the client has other ones.
            answer.set_exception(_failure(error))

    threading.Thread(target=ask, name="lowerlens hub", daemon=True).start()
    if not wait([answer], http.PATIENCE_S).done:
        raise http.silence()
    return answer.result()


def _failure(error: BaseException) -> FileError:
    from huggingface_hub import errors

    cause = error.__cause__ if isinstance(error, FileNotFoundError) and error.__cause__ else error
    status = getattr(getattr(cause, "response", None), "status_code", None)
    match cause:
        case errors.GatedRepoError():
            return http.refusal(status or 403, _TOKEN_ADVICE)
        case errors.RepositoryNotFoundError():
            return FileError(f"the hub has no such repository, or hides it. Check the address. {_TOKEN_ADVICE}")
        case errors.RevisionNotFoundError():
            return FileError("the repository has no such branch, tag or commit. Check the address.")
        case errors.OfflineModeIsEnabled():
            return FileError("is not fetched, since HF_HUB_OFFLINE is set.")
        case _ if status or isinstance(cause, FileNotFoundError):
            return http.refusal(status or 404, _TOKEN_ADVICE)
        case ValueError() | NotImplementedError() if not isinstance(cause, JSONDecodeError):
            return FileError(f"is not the address of a file on the hub. Write {_FORM}.")
    kind = type(cause).__name__
    if "Timeout" in kind:
        return FileError("timed out: the hub does not answer. Check the network, and try again.")
    return FileError(f"cannot be fetched: the hub cannot be reached ({kind}). Check the network and HF_ENDPOINT.")
