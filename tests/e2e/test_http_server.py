"""The gateway as a server: who may ask, its limits, cancelling, and what it reports."""

import concurrent.futures
import contextlib
import json
import os
import re
import shutil
import socket
import subprocess

import pytest

from gateway import CHAT, KEY, Gateway, answer_of
from harness import BUILD, SOURCE, wait_until
from protocol import TIMEOUT, user

BRIEF = {"messages": user("a"), "max_tokens": 1, "steps": 1}
ENDLESS = {"messages": user("a"), "ignore_end": True, "min_steps": 48}
PAGE = "http://page.test"
FORM = "application/x-www-form-urlencoded"


@pytest.fixture(scope="module")
def gateway(daemon):
    origins = [f"--allow-origin={origin}" for origin in (PAGE, "app://*", "https://*.wild.test")]
    with Gateway(daemon, "--allow-host", "box.test", *origins) as shared:
        yield shared


@pytest.mark.parametrize(
    "headers, status",
    [
        ({}, 200),
        ({"Authorization": f"bearer  {KEY}"}, 200),
        ({"Authorization": None, "X_Api_Key": KEY}, 200),
        *[({"Authorization": wrong}, 401) for wrong in (None, KEY, "Bearer ", f"Bearer {KEY[:-1]}")],
        *[({"Authorization": f"Bearer {KEY}{more}"}, 401) for more in ("x", "x" * 2000)],
        *[({"Host": host}, 200) for host in ("LocalHost", "localhost:1", "[::1]:80", "box.test:443")],
        *[
            ({"Host": host}, 403)
            for host in ("page.test", "localhost.page.test", "localhost:1@a", "[::1", "\xff")
        ],
        ({"Origin": PAGE}, 200),
        *[({"Origin": origin}, 403) for origin in ("null", "http://localhost:1", PAGE + ".a")],
        ({"Content_Type": "application/json; charset=utf-8"}, 200),
        *[
            ({"Content_Type": type}, 415)
            for type in ("text/plain", "multipart/form-data", "application/jsonp")
        ],
        *[({"Content_Type": type}, 200) for type in (None, FORM)],
        *[({"Content_Type": type, "Origin": PAGE}, 415) for type in (None, FORM)],
        *[({"Origin": origin}, 200) for origin in ("app://Obsidian.md", "https://a.b.wild.test")],
        *[
            ({"Origin": origin}, 403)
            for origin in ("https://wild.test", "https://a.wild.test.evil", "xapp://a")
        ],
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
        ({"Host": "localhost:1", "Origin": "http://localhost:2"}, 403),
        ({"Host": "evil.test", "Origin": "http://evil.test"}, 403),
        ({"Content_Encoding": "zstd"}, 415),
    ],
)
def test_who_may_ask(gateway, headers, status):
    got, answer = gateway.ask(CHAT, BRIEF, **headers)
    assert got == status
    assert status == 200 or set(answer["error"]) == {"message", "type", "param", "code"}


def test_only_health_and_an_allowed_pages_preflight_need_no_key(gateway):
    statuses = [
        gateway.ask(path, Authorization=None)[0] for path in ("/health", "/metrics", "/v1/models", "/a")
    ]
    assert statuses == [200, 401, 401, 401]
    for origin, status, allowed in ((PAGE, 204, PAGE), ("http://other.test", 403, None)):
        asking = {"Origin": origin, "Access_Control_Request_Headers": "authorization", "Authorization": None}
        response = gateway.send(CHAT, method="OPTIONS", **asking).getresponse()
        assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (status, allowed)
        assert response.headers["Access-Control-Allow-Headers"] == (allowed and "authorization")


def test_anthropics_clients_get_their_errors_on_every_path(gateway):
    status, answer = gateway.ask("/v1/messages/batches", Anthropic_Version="2023-06-01")
    assert (status, answer["type"], answer["error"]["type"]) == (404, "error", "not_found_error")


def test_a_key_file_counts_over_the_variable_and_loopback_needs_neither(daemon, tmp_path):
    (tmp_path / "key").write_bytes(b"\xef\xbb\xbfother\r\n")
    with Gateway(daemon, "--key-file", tmp_path / "key") as gateway:
        assert [gateway.ask("/v1/models", X_Api_Key=key)[0] for key in (KEY, "other")] == [401, 200]
    with Gateway(daemon, key="") as gateway:
        assert gateway.ask("/v1/models", Authorization=None)[0] == 200 and "without a key" in gateway.log


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_manuals_first_example_works_when_pasted(demo_daemon):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    script = re.search(r"```sh\n(.*?)```", (SOURCE / "docs/http.md").read_text(), re.DOTALL)[1]
    assert script.count("dgemma http &") == script.count("127.0.0.1:8080") == 1
    script = script.replace("127.0.0.1:8080", address).replace("http &", f"http --listen {address} &")
    script = script.replace('{"messages"', '{"seed": 1, "messages"') + "kill $!; wait"
    environment = demo_daemon.environment | {"PATH": f"{BUILD}:{os.environ['PATH']}", "no_proxy": "*"}
    answer = subprocess.check_output(["sh", "-c", script], env=environment, timeout=TIMEOUT)
    assert json.loads(answer)["choices"][0]["message"]["content"] == "7 8 9 10 11 12"


def test_a_bad_start_names_its_cause(gateway, daemon, tmp_path):
    for arguments, status, words in [
        (["--listen", "0.0.0.0:0"], 2, "needs a key"),
        (["--allow-origin", "*://*"], 2, "at most one *"),
        (["--listen", "8080"], 2, "HOST:PORT"),
        (["--listen", "127.0.0.1:65536"], 2, "HOST:PORT"),
        (["--listen", f"127.0.0.1:{gateway.port}"], 1, "already in use"),
        (["--listen", "127.0.0.1:0", "--key-file", tmp_path / "absent"], 2, "No such file"),
        (["--listen", "127.0.0.1:0", "--key-file", "/dev/null"], 2, "must hold one key"),
    ]:
        command = [BUILD / "dgemma", "http", *arguments]
        result = subprocess.run(
            command, env=daemon.environment, capture_output=True, text=True, timeout=TIMEOUT
        )
        assert result.returncode == status and words in result.stderr


def test_bad_paths_and_bodies(gateway):
    megabyte = b" " * 2**20
    for path, body, status, words in [
        ("/v1/%ff", None, 404, "/v1/\ufffd"),
        (CHAT, None, 405, "takes POST"),
        ("/health", b"{}", 405, "takes GET"),
        (CHAT, b"", 400, "not JSON"),
        (CHAT, b'{"a":\n"\xff"}', 400, "line 2"),
        (CHAT, b'{"a":"\\ud83d\\', 400, "not JSON"),
        (CHAT, b"[]", 400, "the body must be an object"),
        (CHAT, b"[" * 100000, 400, "depth"),
        (CHAT, b"[" + b"[]," * 2**19, 413, "1048576 values"),
        (CHAT, megabyte * 49, 413, "50331648 bytes"),
        (CHAT, iter([megabyte] * 49), 413, "50331648 bytes"),
    ]:
        got, answer = gateway.ask(path, body)
        assert got == status and words in answer["error"]["message"]
    assert gateway.ask(CHAT, b"", Content_Length=str(2**40))[0] == 413


def test_a_base_url_may_lack_or_repeat_v1(gateway):
    for path in ("/models", "/models/dgemma", "/v1/v1/models", "//v1/models", "/v1/health"):
        assert gateway.ask(path)[0] == 200, path
    for path, field in (("/chat/completions", "choices"), ("/v1/v1/messages", "content")):
        assert field in gateway.post(path, **BRIEF)
    assert gateway.ask("/messages", {})[1]["type"] == "error"
    assert [gateway.ask(path)[0] for path in ("/v1", "/v1models", "/v2/models")] == [404] * 3
    assert "embeddings" in gateway.ask("/v1/embeddings", {})[1]["error"]["message"]


def test_each_refusal_is_logged_with_its_reason_and_without_the_clients_text(gateway):
    secret = {"type": "object", "properties": {"SECRET a": {"type": "SECRET"}}}
    for path, body, headers, words in [
        ("/models", None, {"Origin": "app:/x"}, "GET /models: 403 forbidden: the Origin 'app:/x'"),
        (CHAT, {"messages": user("SECRET")}, {"Authorization": "Bearer SECRET"}, "401 invalid_api_key"),
        ("/a%0Adgemma:%1b?key=SECRET", None, {}, "GET /a dgemma:\u241b: 404 not_found"),
        (CHAT, {"messages": user("SECRET"), "grammar": "SECRET"}, {}, "400 unsupported: grammar is not"),
        (CHAT, b'{"messages": SECRET}', {}, "the body is not JSON"),
        (CHAT, b'{"messages": "SECRET\\x"}', {}, "the body is not JSON"),
        (CHAT, {"messages": user([{"type": "SECRET"}])}, {}, "messages[0].content[0] has the type"),
        (CHAT, BRIEF | {"json_schema": secret}, {}, "400 bad_request: schema"),
        (
            CHAT,
            BRIEF | {"tools": [{"name": "f"}], "tool_choice": {"type": "tool", "name": "SECRET"}},
            {},
            "400",
        ),
        ("/v1/pick", {"SECRET": 1}, {}, "pick has no option"),
        (CHAT, {"messages": user("SECRET " * 20000)}, {}, "400 context_length_exceeded"),
    ]:
        gateway.ask(path, body, **headers)
        wait_until(lambda words=words: words in gateway.log.splitlines()[-1], words)
    assert "SECRET" not in gateway.log


def test_a_flood_of_refusals_does_not_flood_the_log(scripted):
    with Gateway(scripted) as gateway:
        for _ in range(400):
            gateway.ask("/nothing")
            if "too many refusals" in gateway.log:
                break
        assert "too many refusals" in gateway.log and gateway.log.count("404 not_found") >= 100


def raw_answer(gateway, head, body, version="1.1"):
    """All that comes back until the gateway closes the connection."""
    lines = [f"POST {CHAT} HTTP/{version}", f"X-Api-Key: {KEY}", "Content-Type: application/json", *head]
    with socket.create_connection(("127.0.0.1", gateway.port), TIMEOUT) as connection:
        connection.sendall("\r\n".join([*lines, "", body]).encode())
        return connection.makefile().read()


@pytest.mark.parametrize(
    "head, name",
    [
        (["Host: localhost", "host: page.test"], "Host"),
        (["Host: localhost", f"Origin: {PAGE}", "Origin: null"], "Origin"),
        (["Host: localhost", "Content-Length: 2", "Content-Length: 3"], "Content-Length"),
        (["Host: localhost", "Transfer-Encoding: gzip, chunked"], "Transfer-Encoding"),
    ],
)
def test_an_ambiguous_head_is_refused_at_once(gateway, head, name):
    """A newer libmicrohttpd refuses some of these itself, in its own words."""
    answer = raw_answer(gateway, head, "")
    assert re.match("HTTP/1.1 (400|501)", answer) and name in answer


def test_a_stream_reaches_a_proxy_that_speaks_http_1_0_and_adds_long_headers(gateway):
    body = json.dumps(BRIEF | {"stream": True})
    answer = raw_answer(gateway, [f"Content-Length: {len(body)}", "Cookie: a=" + "b" * 30000], body, "1.0")
    assert "chunked" not in answer and answer.endswith("data: [DONE]\n\n")


@pytest.mark.parametrize("stream", [False, True])
def test_a_dropped_connection_cancels(gateway, client, stream):
    name = f'dgemma_http_requests_total{{route="{CHAT}",status="499"}}'
    before = gateway.metrics().get(name, 0)
    connection = gateway.send(CHAT, ENDLESS | {"stream": stream})
    wait_until(lambda: client.call("status")["requests"] == 1, "the request to run")
    connection.close()
    wait_until(lambda: client.call("status")["requests"] == 0, "the cancel")
    wait_until(lambda: gateway.metrics().get(name) == before + 1, "the count")


def test_a_crowd_gets_its_own_answers_past_a_stalled_client(gateway):
    def ask(number):
        return gateway.post("/v1/completions", prompt=str(number), echo=True, max_tokens=0)["choices"][0][
            "text"
        ]

    with socket.create_connection(("127.0.0.1", gateway.port)) as stalled:
        stalled.sendall(b"POST /infill HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{")
        with concurrent.futures.ThreadPoolExecutor(32) as pool:
            assert list(pool.map(ask, range(64))) == [str(number) for number in range(64)]


def test_a_client_that_stops_reading_holds_up_neither_others_nor_the_exit(scripted):
    with contextlib.ExitStack() as after_exit, Gateway(scripted) as gateway:
        stalled = after_exit.enter_context(contextlib.closing(gateway.send(CHAT, BRIEF | {"stream": True})))
        scripted.expect()
        scripted.event("text", text="a" * (12 << 20))  # more than the sockets between them hold
        assert after_exit.enter_context(stalled.getresponse()).readline().startswith(b"data: ")
        after_exit.enter_context(scripted.peer)
        scripted.peer = None
        other = gateway.send(CHAT, BRIEF)
        scripted.answer("b")
        assert answer_of(other)[1]["choices"][0]["message"]["content"] == "b"


def test_metrics_count_and_are_documented(gateway):
    before = gateway.metrics()
    usage = gateway.post(CHAT, **BRIEF, ignore_end=True)["usage"]
    count = "dgemma_http_reply_seconds_count"
    wait_until(lambda: gateway.metrics()[count] > before[count], "the count")
    after = gateway.metrics()
    assert (
        after["dgemma_prompt_tokens_total"] - before["dgemma_prompt_tokens_total"] == usage["prompt_tokens"]
    )
    assert after['dgemma_http_reply_seconds_bucket{le="+Inf"}'] == after[count] and after["dgemma_up"] == 1
    names = {re.sub(r"^dgemma_|(_bucket|_sum|_count)?({.*)?$", "", name) for name in after}
    assert names - set(re.findall(r"`(\w+)`", (SOURCE / "docs/http.md").read_text())) == set()


def test_it_outlives_its_daemon(start_daemon):
    first = start_daemon()
    with Gateway(first) as gateway:
        first.connect().call("unload")
        assert gateway.ask("/health") == (200, {"status": "ok"})
        first.stop()
        assert gateway.ask("/health")[0] == 503 and gateway.metrics()["dgemma_up"] == 0
        status, answer = gateway.ask(CHAT, BRIEF)
        assert (status, answer["error"]["code"]) == (503, "no_daemon")
        first.socket.symlink_to(start_daemon().socket)
        assert gateway.ask(CHAT, BRIEF)[0] == 200


def test_health_says_when_the_model_is_loading(scripted):
    with Gateway(scripted) as gateway:
        connection = gateway.send("/health")
        scripted.expect("status")
        scripted.respond({"state": "loading"})
        status, answer = answer_of(connection)
        assert (status, answer["error"]["code"]) == (503, "loading")
