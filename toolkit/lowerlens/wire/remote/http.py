"""Ranges over HTTP, on the session of fsspec's file system, so that its settings apply.

Its own reads hide the status and the headers, which are what tells a range from a whole file, and one version of a file
from the next. The client's exceptions hold the address and the token, so none is ever the cause or context of ours.
"""

import asyncio
import os
import re
import ssl
from base64 import b64encode
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import fsspec
from yarl import URL

from lowerlens.base.addresses import has_secret
from lowerlens.base.errors import FileError
from lowerlens.base.progress import BYTES, Count, counting, working
from lowerlens.wire.limits import check_limit
from lowerlens.wire.remote.ranged import HEAD_BYTES, RangedSource, changed
from lowerlens.wire.source import Source, Span, TemporarySource, temporary_file

T = TypeVar("T")

# For how long a server may be silent.
PATIENCE_S = 20.0
# Before each further try, after a failure that may pass.
PAUSES_S = (0.3, 1.0)
_PASSING = (429, 500, 502, 503, 504)
# Of a server that gives files no version, only one answer is sure to be of one file.
_MOST_UNVERSIONED_BYTES = 2**22
_UNESCAPED = "%/?:@!$&'()*+,;=[]"
_CONTENT_RANGE = re.compile(r"bytes (\d{1,18})-(\d{1,18})/(\d{1,18})")
_WEB_PAGE = re.compile(rb"\s*<(!doctype html|html)", re.IGNORECASE)


class _Version(NamedTuple):
    size: int
    tag: str | None


class _Refused(Exception):
    def __init__(self, status: int) -> None:
        self.status = status


def silence() -> FileError:
    return FileError(f"timed out: the server sent nothing for {PATIENCE_S:g} s. Check the network, and try again.")


def refusal(status: int, access_advice: str) -> FileError:
    """The server's own words are left out, since they can repeat the request."""
    answer = f"{status} {next((each.phrase for each in HTTPStatus if each == status), '')}".strip()
    if status in (401, 403):
        return FileError(f"the server refuses access ({answer}). {access_advice}")
    if status in (404, 410):
        return FileError(f"no such file on the server ({answer}). Check the address.")
    return FileError(f"cannot be fetched: the server answers {answer}.{' Try again later.' * (status in _PASSING)}")


class Link:
    """The way to one file. `filesystem` is that of a file which the user opened with fsspec."""

    access_advice = "Check the login in the address. If it is a signed address, it may have expired."

    def __init__(self, address: str, filesystem: Any = None) -> None:
        self._address, self._filesystem = address, filesystem
        self.is_private = has_secret(address) or filesystem is not None
        self._version: _Version | None = None
        # Where the last redirect led, which spares each later range a request.
        self._target: URL | None = None

    def open(self, name: str) -> Source:
        """A file that cannot safely be read by ranges is downloaded."""
        with working("Downloading", name), counting(0, BYTES) as count:

            async def first(response: aiohttp.ClientResponse) -> Source:
                if response.status != HTTPStatus.PARTIAL_CONTENT:
                    return await _downloaded(response, name, count)
                self._version = size, tag = _version_of(response)
                head = await _body(response, (0, min(size, HEAD_BYTES)))
                return RangedSource(name, size, head, self, tag is not None)

            source = self._run(lambda system: self._get(system, (0, HEAD_BYTES), first))
            if _WEB_PAGE.match(source.head(256)):
                raise FileError(
                    "is a web page. Give the address that its download button has. For a file on the Hugging Face "
                    "hub, that can be hf://ORG/REPO/FILE."
                )
            if self._version and self._version.tag is None and HEAD_BYTES < source.size <= _MOST_UNVERSIONED_BYTES:
                return self._run(lambda system: self._get(system, None, lambda each: _downloaded(each, name, count)))
            return source

    def __call__(self, spans: Sequence[Span]) -> list[bytes]:
        async def one(system: Any, span: Span) -> bytes:
            async def checked(response: aiohttp.ClientResponse) -> bytes:
                if response.status != HTTPStatus.PARTIAL_CONTENT:
                    raise FileError("has changed, or its server no longer sends ranges of it. Load it again.")
                if _version_of(response) != self._version:
                    raise changed()
                return await _body(response, span)

            return await self._get(system, span, checked)

        async def together(system: Any) -> list[bytes]:
            tasks = [asyncio.ensure_future(one(system, span)) for span in spans]
            try:
                return await asyncio.gather(*tasks)
            finally:
                for task in tasks:
                    task.cancel()

        return self._run(together)

    def headers(self) -> Mapping[str, str]:
        """Those that only the address's own server may see."""
        url = URL(self._address)
        if url.user is None and url.password is None:
            return {}
        return {"Authorization": "Basic " + b64encode(f"{url.user or ''}:{url.password or ''}".encode()).decode()}

    def __getstate__(self) -> dict[str, Any]:
        """Where a redirect leads is often signed."""
        return vars(self) | {"_target": None}

    def _run(self, work: Callable[[Any], Coroutine[Any, Any, T]]) -> T:
        system = self._filesystem or _filesystem()
        future = asyncio.run_coroutine_threadsafe(work(system), system.loop)
        try:
            # On Windows, Ctrl+C does not end a wait that has no limit.
            while not future.done():
                with suppress(TimeoutError):
                    future.exception(0.2)
            return future.result()
        except _Refused as refused:
            failure = refusal(refused.status, self.access_advice)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            failure = _failure(error)
        except FileError as error:
            failure = FileError(*error.args)
        finally:
            future.cancel()
        raise failure

    async def _get(self, system: Any, span: Span | None, take: Callable[[aiohttp.ClientResponse], Awaitable[T]]) -> T:
        pauses = list(PAUSES_S)
        while True:
            target = self._target
            try:
                async with self._response(system, target, span) as response:
                    return await take(response)
            except (_Refused, aiohttp.ServerDisconnectedError, aiohttp.ClientPayloadError) as error:
                # A signature may have expired, and the address itself leads to a new one.
                self._target = None
                if target is None:
                    if not pauses or (isinstance(error, _Refused) and error.status not in _PASSING):
                        raise
                    await asyncio.sleep(pauses.pop(0))

    @asynccontextmanager
    async def _response(
        self, system: Any, target: URL | None, span: Span | None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        own, settings = _verbatim(self._address), dict(system.kwargs)
        url = target or own
        headers = {**(settings.pop("headers", None) or {}), **self.headers()}
        if url.origin() != own.origin():
            headers, settings = {}, {key: settings[key] for key in settings.keys() - {"auth", "params", "cookies"}}
        headers |= {"Accept-Encoding": "identity"} | ({"Range": f"bytes={span[0]}-{span[1] - 1}"} if span else {})
        limits = aiohttp.ClientTimeout(connect=PATIENCE_S, sock_read=PATIENCE_S)
        session = await system.set_session()
        # A compressed answer is unpacked as a compressed file is, within the limits.
        settings = {"timeout": limits, "proxy": _proxy(url)} | settings | {"headers": headers, "auto_decompress": False}
        async with session.get(url, **settings) as response:
            if response.status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                raise changed() if self._version else FileError("is empty.")
            if response.status not in (HTTPStatus.OK, HTTPStatus.PARTIAL_CONTENT):
                raise _Refused(response.status)
            yield response
            self._target = response.url if response.history else target


def _filesystem() -> Any:
    """fsspec keeps one for each process. It is told to leave the signature in a redirect as it is spelt."""
    configured = fsspec.config.conf.get("http", {}).get("client_kwargs", {})
    return fsspec.filesystem("http", client_kwargs={"requote_redirect_url": False} | configured)


def _proxy(url: URL) -> str | None:
    """The client's own switch for the environment's proxy also adds logins from .netrc, which clash with a token."""
    proxy = getproxies().get(url.scheme)
    if not proxy or proxy_bypass(url.host or ""):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _verbatim(address: str) -> URL:
    """Without its login. A signature covers the very spelling, so only what cannot be sent is escaped."""
    parts = urlsplit(address)
    rest = parts.path + (f"?{parts.query}" if parts.query else "")
    return URL(f"{URL(address).origin()}{quote(rest, safe=_UNESCAPED)}", encoded=True)


def _version_of(response: aiohttp.ClientResponse) -> _Version:
    if not (found := _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))):
        raise FileError("cannot be read by ranges, since the server does not say its size. Download it first.")
    return _Version(int(found[3]), response.headers.get("ETag") or response.headers.get("Last-Modified"))


async def _body(response: aiohttp.ClientResponse, span: Span) -> bytes:
    start, end = span
    if response.headers["Content-Range"].startswith(f"bytes {start}-{end - 1}/"):
        with suppress(asyncio.IncompleteReadError):
            data = await response.content.readexactly(end - start)
            if not await response.content.read(1):
                return data
    raise FileError(
        "cannot be read by ranges, since the server sends different bytes from those requested. Download it first."
    )


async def _downloaded(response: aiohttp.ClientResponse, name: str, count: Count) -> Source:
    count.total, count.done = response.content_length or 0, 0
    with temporary_file() as (file, path):
        async for chunk in response.content.iter_any():
            file.write(chunk)
            count.done += len(chunk)
            if not count.total:
                check_limit("decompressed_bytes", count.done, "the number of bytes in a download of unknown size")
    return TemporarySource(path, name)


def _failure(error: Exception) -> FileError:
    match error:
        case TimeoutError():
            return silence()
        case aiohttp.TooManyRedirects():
            reason = "the server's redirects lead in a circle."
        case aiohttp.RedirectClientError():
            reason = "the server redirects to something that is not a web address."
        case ssl.SSLCertVerificationError():
            reason = "the server's certificate is not trusted. SSL_CERT_FILE can name the authority that signed it."
        case aiohttp.ClientSSLError():
            reason = "no secure connection could be made. Does the server speak https?"
        case ValueError():
            reason = "it is not a valid address. In a password, write characters such as / and # as %2F and %23."
        case aiohttp.ClientConnectorError():
            number = error.errno or 0
            cause = os.strerror(number) if number > 0 else error.strerror
            reason = f"there is no connection to the server ({cause}). Check the address and the network."
        case aiohttp.ClientError() | ConnectionError():
            reason = "the server's answer broke off. Try again."
        case _:
            reason = f"{getattr(error, 'strerror', None) or type(error).__name__}."
    return FileError(f"cannot be fetched: {reason}")
