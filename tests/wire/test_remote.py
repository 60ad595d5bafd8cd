"""Files by address, against servers on the loopback address. A local load of the same bytes says what to expect."""

import gzip
import json
import multiprocessing
import pickle
import re
import socket
import subprocess
import sys
import threading
import traceback
from base64 import b64encode
from contextlib import nullcontext
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pytest
from huggingface_hub import HfFileSystem, constants

import lowerlens as ll
from common import assert_same_frames, cli, path_of, sample
from edited import with_named_weights
from lowerlens.base.addresses import shown_name, without_secrets
from lowerlens.base.artifact import origin_of
from lowerlens.base.progress import BYTES, Count
from lowerlens.cli.lab_command import explorer_notebook
from lowerlens.errors import FileError, LimitError, UsageError
from lowerlens.formats.executorch.runtime.runners import choose_runner
from lowerlens.wire.manifest import MANIFEST, write_manifest
from lowerlens.wire.remote import http
from lowerlens.wire.source import open_source
from serving import SIGNATURE, serving

SECRET = "s3cr3t"
TOKEN = f"hf_{SECRET}"
NOISE = np.random.default_rng(0).bytes(5_000_000)


@pytest.fixture(scope="module")
def servers():
    with serving() as first, serving() as second:
        yield first, second


@pytest.fixture(autouse=True)
def server(servers, monkeypatch, tmp_path):
    """It is also the hub, and nothing of this machine's login or proxy is used."""
    for each in servers:
        each.reset()
    server = servers[0]
    monkeypatch.setattr(http, "PAUSES_S", (0, 0))
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    for name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    # The client has read its environment at import.
    for name, value in {
        "ENDPOINT": server.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_TOKEN_PATH": str(tmp_path / "no token"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_ETAG_TIMEOUT": 60,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }.items():
        monkeypatch.setattr(constants, name, value)
    return server


@pytest.fixture
def store(server, servers):
    """Another server, to which the first redirects with a signature."""
    server.store, servers[1].files, servers[1].signature = servers[1], server.files, SIGNATURE
    return servers[1]


@pytest.fixture(scope="module")
def heavy(tmp_path_factory):
    """A program with 120 weights of one size, the last a copy of the first, and two small ones that are equal."""
    weights = [NOISE[64 * at :][:100_000] for at in (*range(119), 0)] + [NOISE[:5000]] * 2
    return with_named_weights("transformer_xnnpack.pte", weights).save(tmp_path_factory.mktemp("heavy") / "heavy.pte")


def served(server, *names, folder=""):
    return [server.serve(folder + name, path_of(name)) for name in names]


def failure(call, *arguments, kind=FileError, **keywords):
    """Its message. Nothing in the chain of exceptions may hold a secret, hidden or not."""
    with pytest.raises(kind) as caught:
        call(*arguments, **keywords)
    error = caught.value
    while error:
        assert SECRET not in f"{error!r} {vars(error)} {traceback.format_exception_only(error)}"
        error = error.__cause__ or error.__context__
    return str(caught.value)


@pytest.mark.parametrize("name", ["tagger.pte", "tagger.etrecord", "jax_mlp.hlo.txt.gz"])
def test_an_address_gives_what_the_file_gives(server, name):
    [address] = served(server, name)
    artifact = ll.load(address)
    assert (artifact.name, origin_of(artifact)) == (address, f"ll.load({address!r})")
    assert_same_frames(artifact, sample(name))
    assert {each.path for each in server.requests} == {f"/{name}"}


def test_layers_layout_and_footprint_fetch_no_weights_and_say_what_was_not_compared(server, heavy):
    local, remote = ll.load(heavy), ll.load(server.serve("heavy.pte", heavy))
    pd.testing.assert_frame_equal(remote.layers().modules, local.layers().modules)
    pd.testing.assert_frame_equal(remote.footprint(), local.footprint())
    regions, expected = remote.layout().regions, local.layout().regions
    is_large = expected["size_bytes"] == 100_000
    assert (
        expected["duplicate_of"][is_large].count()
        == expected["duplicate_of"][expected["size_bytes"] == 5000].count()
        == 1
    )
    pd.testing.assert_frame_equal(regions, expected.assign(duplicate_of=expected["duplicate_of"].mask(is_large)))
    said = "120 blocks (11.4 MiB) were not compared with each other"
    assert said in remote.layout().headline and "not compared" not in local.layout().headline
    blocks, embedding = remote.findings.query("code == 'copies_unknown'")["message"]
    assert blocks.startswith(said) and "may be a second copy" in embedding
    assert remote.layout().show().selection == []
    assert len(server.requests) < 20 and server.sent_bytes < 1_000_000


def test_a_rewrite_fetches_what_it_needs_and_writes_the_same_file(server, heavy, tmp_path):
    sources = {"local": heavy, "remote": server.serve("heavy.pte", heavy)}
    local, remote = (ll.pte.deduplicate(each).after.save(tmp_path / name) for name, each in sources.items())
    assert remote.read_bytes() == local.read_bytes() and local.stat().st_size < heavy.stat().st_size - 100_000


def test_any_run_of_bytes_is_read_exactly(server):
    source, random = open_source(server.serve("noise", NOISE), "source"), np.random.default_rng(1)
    for size in [*random.integers(0, 70_000, 40).tolist(), 1, 4096, 3_000_000, len(NOISE)]:
        for offset in (int(random.integers(0, len(NOISE) - size + 1)), len(NOISE) - size):
            assert source.read(offset, size) == NOISE[offset : offset + size]


def test_a_server_without_ranges_is_asked_once_for_all_of_it(server, heavy, monkeypatch):
    monkeypatch.setattr(http, "counting", lambda *_: nullcontext(count))
    count = Count(0, BYTES, 0)
    server.has_ranges = False
    program = ll.load(server.serve("heavy.pte", heavy))
    server.files.clear()
    assert program.named_array("weight 3").tobytes() == NOISE[192:100_192]
    assert len(server.requests) == 1 and count.done == count.total == heavy.stat().st_size


@pytest.mark.parametrize("header", ["ETag", "Last-Modified", None])
@pytest.mark.parametrize(
    "new", [NOISE[:70_000] + NOISE[:69_999:-1], NOISE[:-1], NOISE[:9]], ids=["same", "less", "few"]
)
def test_a_file_that_changes_midway_is_an_error_and_never_a_mixture(server, header, new):
    server.version_header = header
    source = open_source(address := server.serve("noise", NOISE), "source")
    assert source.read(1_000_000, 10) == NOISE[1_000_000:1_000_010]
    server.serve("noise", new)
    for _ in range(2):
        message = failure(source.read, 2_000_000, 10)
        assert message == f"{address} has changed on the server since it was loaded. Load it again."


def test_a_whole_file_is_never_taken_for_a_range_of_it(server):
    source = open_source(server.serve("noise", NOISE), "source")
    server.has_ranges = False
    assert "no longer sends ranges" in failure(source.read, 1_000_000, 10)


def test_a_runners_command_may_hold_an_address():
    assert choose_runner(None, "run http://device.test/a?b {trace}").template[1] == "http://device.test/a?b"


def test_a_small_file_without_a_version_comes_in_one_answer(server):
    server.version_header = None
    source = open_source(server.serve("noise", NOISE[:300_000]), "source")
    server.serve("noise", bytes(300_000))
    assert source.whole() == NOISE[:300_000]


def _broken_off(handler):
    handler.close_connection = True
    return handler.answer(200, b"a start", Content_Length=1000)


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        (lambda handler: handler.answer(404), "no such file on the server (404 Not Found)"),
        (lambda handler: handler.answer(403, handler.path.encode()), "refuses access (403 Forbidden)"),
        (lambda handler: handler.answer(503), "answers 503 Service Unavailable. Try again later."),
        (lambda handler: handler.answer(302, Location=handler.path), "redirects lead in a circle"),
        (lambda handler: handler.answer(302, Location=f"file:///model.pte?{SIGNATURE}"), "not a web address"),
        (
            lambda handler: handler.answer(206, b"abc", Content_Range="bytes 7-9/10"),
            "different bytes from those requested",
        ),
        (lambda handler: handler.answer(206, b"abc", Content_Range="bytes 0-2/*"), "does not say its size"),
        (lambda handler: handler.answer(200, b"\n<!DOCTYPE html><p>Sign in"), "is a web page"),
        (lambda handler: handler.answer(416), "is empty"),
        (_broken_off, "answer broke off"),
    ],
)
def test_each_failure_names_the_file_and_no_secret(server, fault, said, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    server.fault = fault
    message = failure(ll.load, f"{server.url.replace('//', f'//me:{SECRET}@')}/model.pte?{SIGNATURE}")
    assert re.match(f"{re.escape(server.url)}/model.pte:? ", message) and said in message
    assert said == "is a web page" or not list(tmp_path.iterdir())


@pytest.mark.parametrize("address", ["{url}/model.pte?" + SIGNATURE, "hf://org/repo/model.pte"])
def test_a_silent_server_times_out(server, monkeypatch, address):
    monkeypatch.setattr(http, "PATIENCE_S", 0.05)
    woken = threading.Event()
    server.fault = lambda handler: woken.wait() and handler.answer(403)
    try:
        assert "model.pte: timed out" in failure(ll.load, address.format(url=server.url))
    finally:
        woken.set()
        for thread in (each for each in threading.enumerate() if each.name == "lowerlens hub"):
            thread.join()


def test_an_address_that_leads_nowhere_is_told_from_one_that_is_wrong(server):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert "no connection" in failure(ll.load, f"http://127.0.0.1:{deaf.getsockname()[1]}/a.pte?{SIGNATURE}")
    assert "not a valid address" in failure(ll.load, f"{server.url.replace('//', f'//me:{SECRET}/x@')}/a.pte")
    assert "fsspec.open" in failure(ll.load, f"s3://bucket/a.pte?{SIGNATURE}", kind=UsageError)
    assert "as a string" in failure(ll.load, Path(f"{server.url}/a.pte?{SIGNATURE}"), kind=UsageError)
    assert "on this machine" in failure(sample("tagger.pte").save, f"{server.url}/a.pte?{SIGNATURE}", kind=UsageError)
    assert not [each for each in server.requests if each.path == "/a.pte"]


def test_a_passing_failure_is_tried_again(server):
    server.fault = lambda handler: len(server.requests) < 3 and handler.answer(503)
    assert ll.load(served(server, "tagger.pte")[0]).kind == "pte"


def test_a_download_of_no_stated_size_and_a_packed_answer_keep_to_the_limit(server, monkeypatch):
    def endless(handler):
        handler.close_connection = True
        return handler.wfile.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n" + bytes(5000))

    monkeypatch.setattr(ll.limits, "decompressed_bytes", 1000)
    for server.fault in (endless, lambda each: each.answer(200, gzip.compress(bytes(5000)), Content_Encoding="gzip")):
        assert "over the limit of 1,000" in failure(ll.load, f"{server.url}/a.pte", kind=LimitError)


def test_a_redirect_is_followed_once_and_again_when_its_signature_expires(server, store):
    server.authorization = "Basic " + b64encode(f"me:{SECRET}/".encode()).decode()
    source = open_source(server.serve("noise", NOISE).replace("//", f"//me:{SECRET}%2F@"), "source")
    assert source.read(1_000_000, 9) == NOISE[1_000_000:1_000_009] and len(server.requests) == 1
    store.signature += "2"
    assert source.read(2_000_000, 9) == NOISE[2_000_000:2_000_009] and len(server.requests) == 2
    assert {each.authorization for each in store.requests} == {None}


def test_the_proxy_of_the_environment_is_used(server, servers, monkeypatch):
    proxy = servers[1]
    proxy.fault = lambda handler: handler.answer(200, path_of("tagger.pte").read_bytes())
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("http_proxy", proxy.url)
    assert ll.load(f"{server.url}/a.pte").kind == "pte"
    assert [each.path for each in proxy.requests] == [f"{server.url}/a.pte"] and not server.requests


def _faces(artifact):
    return [
        artifact.name,
        repr(artifact),
        artifact._repr_html_(),
        str(origin_of(artifact)),
        str(pickle.dumps(artifact)),
    ]


def test_the_commands_take_addresses_and_repeat_no_login_or_signature(server, store, tmp_path):
    server.signature, page, review = SIGNATURE, tmp_path / "page.html", tmp_path / "review.json"
    program, trace = (
        f"{each.replace('//', f'//{SECRET}:{SECRET}@')}?{SIGNATURE}"
        for each in served(server, "mlp_external.pte", "mlp_allocations.etdp")
    )
    loaded = ll.load(program)
    assert origin_of(loaded) is None
    texts = _faces(loaded)
    for status, said, *arguments in [
        (0, f'"file": "{server.url}/mlp_external.pte"', "info", program, "--json"),
        (0, "Wrote", "report", program, "-o", page),
        (0, "No difference", "diff", program, program),
        (2, "share 1 trace", "review", trace, trace, "--json", review),
        (0, "mlp_allocations", "compare", f"a={program}", trace),
        (1, "size", "check", program, "--max-size", "1B"),
        (2, f"extra argument ({server.url}/mlp_external.pte)", "table", program, "methods", program),
    ]:
        texts.append((result := cli(*arguments)).output)
        assert result.exit_code == status and said in result.output, result.output
    texts += [page.read_text("utf-8"), review.read_text("utf-8")]
    assert not [text[:200] for text in texts if SECRET in text]


def test_a_pickle_reads_on_unless_that_needs_a_secret(server, store):
    plain, signed = (open_source(server.serve("noise", NOISE) + query, "source") for query in ("", f"?{SIGNATURE}"))
    assert SECRET.encode() not in pickle.dumps([plain, signed])
    with multiprocessing.Pool(1) as pool:
        assert pool.apply_async(plain.read, (1_000_000, 9)).get(120) == NOISE[1_000_000:1_000_009]
    assert "pickled copy" in failure(pickle.loads(pickle.dumps(signed)).read, 1_000_000, 9)


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("https://me:p%40ss@host.test:8/a/b.pte?sig=a/b@c#x", "https://host.test:8/a/b.pte"),
        ("https://token@host.test/b.pte", "https://host.test/b.pte"),
        ("https://me:p@ss@host.test/b.pte", "https://host.test/b.pte"),
        ("https://me:p/s?s@host.test/b.pte", "https://host.test/b.pte"),
        ("https://host.test:8/npm/a@1/b.pte", "https://host.test:8/npm/a@1/b.pte"),
        ("http://[::1]:8/a@1/b.pte?k", "http://[::1]:8/a@1/b.pte"),
        ("hf://org/repo@v1/b.pte", "hf://org/repo@v1/b.pte"),
        ("C://what?.pte", "C://what?.pte"),
    ],
)
def test_an_address_is_shown_without_login_and_query(address, shown):
    assert shown_name(address) == shown
    assert without_secrets(f"Not ({address}).") == f"Not ({shown})."


def test_companions_are_found_beside_a_file_on_the_hub(server, store):
    served(
        server, "tagger.pte", "tagger.etrecord", "tagger.etdp", "mlp_external.pte", "mlp_external.ptd", folder="a b/"
    )
    trace = ll.load("hf://org/repo/a b/tagger.etdp")
    local = sample("tagger.etdp", program="tagger.pte", etrecord="tagger.etrecord")
    pd.testing.assert_frame_equal(trace.events, local.events)
    assert trace.events["module"].notna().any()
    program = ll.load("hf://org/repo@main/a b/mlp_external.pte")
    assert program.findings["message"].str.contains("joined with mlp_external.ptd").any()
    data = sample("mlp_external.ptd")
    key = data.named_data["key"][0]
    np.testing.assert_array_equal(program.named_array(key), data.named_array(key))
    store.requests.clear()
    ll.load("hf://org/repo/a b/mlp_external.pte", alone=True)
    assert {each.path for each in store.requests} == {"/a b/mlp_external.pte"}


def test_a_folder_of_the_hub_that_cannot_be_listed_is_a_finding(server):
    served(server, "cond.pte")
    server.fault = lambda handler: (
        any("resolve" in each.path for each in server.requests) and "/api/" in handler.path and handler.answer(403)
    )
    assert (
        ll.load("hf://org/repo/cond.pte")
        .findings["message"]
        .str.startswith("lowerlens did not look for companion files")
        .any()
    )


@pytest.mark.parametrize("is_gated", [False, True])
def test_a_missing_or_wrong_token_says_how_to_give_one(server, store, monkeypatch, is_gated):
    served(server, "tagger.pte")
    server.authorization, server.is_gated = f"Bearer {TOKEN}", is_gated
    for token in ("", f"{TOKEN}_old"):
        monkeypatch.setenv("HF_TOKEN", token)
        assert "set HF_TOKEN" in failure(ll.load, "hf://org/repo/tagger.pte")
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    faces = _faces(ll.load("hf://org/repo/tagger.pte"))
    assert "ll.load('hf://org/repo/tagger.pte')" in faces and SECRET not in "".join(faces)
    assert {each.authorization for each in store.requests} == {None}
    ll.load(f"{store.url}/tagger.pte?{SIGNATURE}")
    assert store.requests[-1].authorization is None


@pytest.mark.parametrize(
    ("address", "said"),
    [
        ("hf://org/repo/none.pte", "no such file"),
        ("hf://org/other/tagger.pte", "no such repository"),
        ("hf://org/repo@v9/tagger.pte", "no such branch"),
        ("hf://org/repo", "is a folder"),
        ("hf://tagger.pte", "Write hf://ORG/REPO/FILE"),
        (f"hf://org/repo/tagger.pte?token={TOKEN}", "takes no login and no query"),
    ],
)
def test_a_wrong_address_on_the_hub_says_which_part_is_wrong(server, address, said):
    served(server, "tagger.pte")
    assert said in failure(ll.load, address, kind=ll.LowerlensError)


def test_the_hub_without_its_client_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert "pip install huggingface_hub" in failure(ll.load, "hf://org/repo/tagger.pte")


@pytest.mark.parametrize("kind", ["http", "hub", "other"])
def test_a_file_of_fsspec_is_read_by_ranges_even_after_it_is_closed(server, heavy, kind):
    address, asked = server.serve("heavy.pte", heavy), []
    server.authorization = f"Bearer {TOKEN}"

    class Store(fsspec.AbstractFileSystem):
        cachable = False

        def info(self, path):
            return {"name": path, "type": "file", "size": heavy.stat().st_size, "ETag": server.version_header}

        def cat_file(self, path, start, end):
            asked.append(end - start)
            return heavy.read_bytes()[start:end]

    with {
        "http": lambda: fsspec.open(address, headers={"Authorization": server.authorization}),
        "hub": lambda: HfFileSystem(token=TOKEN, skip_instance_cache=True).open("org/repo/heavy.pte"),
        "other": lambda: Store(key=SECRET).open("bucket/heavy.pte"),
    }[kind]() as file:
        program = ll.load(file)
    assert program.name.endswith("/heavy.pte") and program.named_array("weight 3").tobytes() == NOISE[192:100_192]
    assert server.sent_bytes + sum(asked) < 500_000 and SECRET.encode() not in pickle.dumps(program)
    server.version_header = None
    assert "has changed on the server" in failure(program.named_array, "weight 50")


def test_nothing_in_a_file_makes_us_fetch(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    [bait] = served(server, "tagger.pte")
    index = json.dumps({"weight_map": {"a": bait, "b": "shard.safetensors"}}).encode()
    (tmp_path / "index.json").write_bytes(index)
    failure(ll.load, path_of("tagger.pte"), weights="index.json")
    (tmp_path / "link.pte").write_text(bait)
    for holder in ("link.pte", bait.encode(), f"{bait}\n{bait}"):
        failure(ll.load, holder, kind=ll.LowerlensError)
    draft = with_named_weights("mlp_external.pte", [b"1234"], key=bait)
    assert len(ll.load(draft.save(tmp_path / "keyed.pte")).findings)
    for side in ("baseline", "candidate"):
        (tmp_path / side).mkdir()
        (tmp_path / side / "a.etdp").write_bytes(path_of("tagger.etdp").read_bytes())
        write_manifest(tmp_path / side)
        manifest = tmp_path / side / MANIFEST
        manifest.write_text(manifest.read_text().replace("a.etdp", bait))
    assert cli("review", "baseline", "candidate").exit_code == 2
    assert not server.requests
    message = failure(ll.load, path_of("tagger.pte"), weights=server.serve("index.json", index), kind=UsageError)
    assert "address of each shard" in message and [each.path for each in server.requests] == ["/index.json"]


def test_the_explorer_opens_a_typed_address(server):
    server.signature = SIGNATURE
    explorer = ll.explore(f" {served(server, 'tagger.pte')[0]}?{SIGNATURE}")
    assert [each.name for each in explorer.artifacts] == [f"{server.url}/tagger.pte"]


def test_lab_writes_an_address_into_its_notebook_but_never_a_signed_one(server, tmp_path):
    [address] = served(server, "tagger.pte")
    assert f"ll.explore({address!r})" in explorer_notebook(tmp_path, (address,)).read_text()
    result = cli("lab", f"{address}?{SIGNATURE}", "--folder", tmp_path / "new")
    assert result.exit_code == 2 and SECRET not in result.output and not (tmp_path / "new").exists()


def test_a_local_file_imports_no_network_code():
    code = "import lowerlens as ll, lowerlens.cli, sys; ll.load(ll.sample('tagger.etdp')); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "pandas" in modules and not {"fsspec", "aiohttp", "huggingface_hub"} & set(modules)
