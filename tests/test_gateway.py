"""The real SDKs, through the gateway, against the scripted server."""

import asyncio
import json
import pickle
import resource
import socket
import subprocess
import sys
from contextlib import AsyncExitStack
from dataclasses import replace
from types import SimpleNamespace

import aiohttp
import anthropic
import openai
import pytest
from aiohttp import web
from quadrat.runner.gateway import call as calling
from quadrat.runner.gateway import server as serving
from quadrat.runner.gateway.providers import Price, Provider, resolve
from quadrat.runner.gateway.server import Gateway
from quadrat.runner.gateway.session import Caps
from quadrat.runner.scripted import Reply, ScriptedServer, call, delegate, fail, mcp, say, shell, skill
from quadrat.scoring.storage.shard import charge
from quadrat.scoring.tables import TOKENS

APIS = ["anthropic", "openai-chat", "openai-responses"]
KEY = "sk-made-up-for-this-test"
PRICES = {"lab/m": Price(input=2, output=10, cache_read=0.1, cache_write=2.5)}
REFUSED = (anthropic.APIStatusError, openai.APIStatusError)
every_api = pytest.mark.parametrize("api", APIS)


class Purse:
    is_hard = True

    def __init__(self, usd=100.0, delay=0.0):
        self.usd, self.delay, self.held, self.spent = usd, delay, 0.0, 0.0

    async def reserve(self, usd):
        await asyncio.sleep(self.delay)
        if self.spent + self.held + usd > self.usd:
            return False
        self.held += usd
        return True

    def settle(self, reserved, spent):
        assert spent <= reserved
        self.held -= reserved
        self.spent += spent


class Agent:
    """The least that holds a conversation with a tool through each SDK."""

    def __init__(self, api, port, token, model="m"):
        self.api, self.model, self.history = api, model, [{"role": "user", "content": "List the files."}]
        url = f"http://127.0.0.1:{port}"
        if api == "anthropic":
            self.sdk = anthropic.AsyncAnthropic(base_url=url, api_key=token)
        else:
            self.sdk = openai.AsyncOpenAI(base_url=url + "/v1", api_key=token)

    async def step(self, stream=False):
        """One call. Any tool call is answered."""
        schema, history = {"type": "object"}, self.history
        if self.api == "anthropic":
            tools = [{"name": "bash", "input_schema": schema}]
            asked = {"model": self.model, "max_tokens": 500, "messages": history, "tools": tools}
            if stream:
                async with self.sdk.messages.stream(**asked) as events:
                    reply = await events.get_final_message()
            else:
                reply = await self.sdk.messages.create(**asked)
            history.append({"role": "assistant", "content": [block.to_dict() for block in reply.content]})
            for block in reply.content:
                if block.type == "tool_use":
                    result = {"type": "tool_result", "tool_use_id": block.id, "content": "a.py"}
                    history.append({"role": "user", "content": [result]})
        elif self.api == "openai-chat":
            tools = [{"type": "function", "function": {"name": "bash", "parameters": schema}}]
            asked = {"model": self.model, "max_tokens": 500, "messages": history, "tools": tools}
            if stream:
                async with self.sdk.chat.completions.stream(**asked) as events:
                    reply = await events.get_final_completion()
            else:
                reply = await self.sdk.chat.completions.create(**asked)
            history.append(reply.choices[0].message.to_dict())
            for each in reply.choices[0].message.tool_calls or ():
                history.append({"role": "tool", "tool_call_id": each.id, "content": "a.py"})
        else:
            tools = [{"type": "function", "name": "bash", "parameters": schema}]
            asked = {"model": self.model, "max_output_tokens": 500, "input": history, "tools": tools}
            if stream:
                async with self.sdk.responses.stream(**asked) as events:
                    reply = await events.get_final_response()
            else:
                reply = await self.sdk.responses.create(**asked)
            history += [item.to_dict(warnings=False) for item in reply.output]
            for item in reply.output:
                if item.type == "function_call":
                    history.append({"type": "function_call_output", "call_id": item.call_id, "output": "a.py"})
        return reply


@pytest.fixture
async def bench(monkeypatch):
    """Opens a session on a script, on an aiohttp handler (`raw`) or on a URL."""
    monkeypatch.setattr(calling, "BACK_OFF", (0.01, 0.01, 0.01))
    monkeypatch.setattr(calling, "MAX_WAIT", 0.5)
    monkeypatch.setattr(serving, "GRACE", 0.3)
    async with AsyncExitStack() as stack:
        gateway = Gateway({"LAB_KEY": KEY, "CLAUDE_CODE_OAUTH_TOKEN": KEY})
        await gateway.start()
        stack.push_async_callback(gateway.close)
        http = await stack.enter_async_context(aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)))

        async def begin(script="", api="openai-chat", raw=None, url=None, route=None, **options):
            server, rows, log = ScriptedServer(script, keep_requests=True), {}, []
            await server.start()
            stack.push_async_callback(server.close)
            if raw:
                runner = web.ServerRunner(web.Server(raw))
                await runner.setup()
                stack.push_async_callback(runner.cleanup)
                await web.TCPSite(runner, "127.0.0.1", 0).start()
                url = f"http://127.0.0.1:{runner.addresses[0][1]}"
            lab = Provider(api=api, base_url=(url or server.url) + "/v1", api_key_env="LAB_KEY")
            route = route or resolve("lab/m", {"lab": lab}, PRICES, {})

            def record(row):
                log.append(row)
                rows[row["call_id"]] = row

            block = await stack.enter_async_context(AsyncExitStack())
            session = await block.enter_async_context(gateway.session(route, record, **options))
            agent = Agent(api, gateway.port, session.token, route.name)
            stack.push_async_callback(agent.sdk.close)

            def post(path="/v1/chat/completions", method="POST", data=None, headers=(), **body):
                body = {"model": "m", "max_tokens": 500, "messages": [{"role": "user", "content": "hi"}]} | body
                headers = {"authorization": f"Bearer {session.token}", **dict(headers)}
                target = f"http://127.0.0.1:{gateway.port}{path}"
                return http.request(method, target, data=data or json.dumps(body), headers=headers)

            return SimpleNamespace(
                server=server, session=session, agent=agent, rows=rows.values(), log=log, post=post, end=block.aclose
            )

        yield begin


def in_turn(*replies):
    queue = list(replies)
    return lambda chat: queue.pop(0) if len(queue) > 1 else queue[0]


def totals(rows):
    return {name: sum(row[name] for row in rows) for name in TOKENS}


@every_api
@pytest.mark.parametrize("stream", [False, True])
async def test_tokens_cost_and_transcript_are_exact(bench, api, stream):
    def script(chat):
        if chat.step < 2:
            return replace(shell("ls", "Looking, café."), thinking="First a look around.")
        return say(f"I saw {chat.last_result}")

    purse = Purse()
    it = await bench(script, api, allowance=purse)
    for _ in range(3):
        await it.agent.step(stream)
    counts = it.server.totals
    assert totals(it.rows) == counts and all(counts.values())
    cost = sum(counts[name] * rate for name, rate in zip(TOKENS, (2, 0.1, 2.5, 10), strict=True)) / 1e6
    assert sum(row["cost_usd"] for row in it.rows) == pytest.approx(cost) == purse.spent
    assert purse.held == pytest.approx(0)
    assert [row["complete"] for row in it.log] == [False, True] * 3
    assert [(row["model"], row["reasoning_tokens"]) for row in it.rows] == [("lab/m", n) for n in (5, 5, 0)]
    events = it.session.transcript
    step = ["thinking", "assistant", "tool_call", "tool_result"]
    assert [event.type for event in events] == ["user", *step, *step, "assistant"]
    assert (events[3].tool, events[3].arguments) == ("bash", {"command": "ls"})
    assert events[3].call_id == events[4].call_id and events[-1].text == "I saw a.py"
    assert (it.session.calls, it.session.trouble, it.session.limit_hit) == (3, None, None)


@every_api
async def test_passing_errors_are_retried_inside(bench, api):
    it = await bench(in_turn(fail(429, retry_after=0.2), fail(529), say("ok")), api)
    await it.agent.step(stream=True)
    [row] = it.rows
    assert (row["retries"], row["http_status"], row["error"]) == (2, 200, None)
    assert it.session.waited >= 0.2 and it.session.trouble is None


async def test_provider_trouble_is_cleared_only_by_the_main_model(bench):
    it = await bench(in_turn(*[fail(500)] * 4, say("ok")))
    with pytest.raises(openai.InternalServerError):
        await it.agent.step()
    [row] = it.rows
    assert (row["retries"], row["cost_usd"], row["input_tokens"], row["complete"]) == (3, 0, 0, True)
    await (await it.post(model="small")).read()
    assert it.session.trouble.kind == "provider" and not it.session.halted.is_set()
    await it.agent.step()
    assert it.session.trouble is None
    assert [(row["model"], row["cost_usd"], row["complete"]) for row in it.rows][1] == ("lab/small", None, True)


async def test_an_unreachable_provider_costs_nothing(bench):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        it = await bench(url=f"http://127.0.0.1:{unused.getsockname()[1]}")
        assert (await it.post()).status == 502
    assert [(row["cost_usd"], row["complete"]) for row in it.rows] == [(0, True)]
    assert it.session.trouble.kind == "provider"


@every_api
@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (fail(401, f"bad key {KEY}"), "credential"),
        (fail(429, code="insufficient_quota"), "credential"),
        (fail(400, "Your credit balance is too low"), "credential"),
        (fail(429, retry_after=3600), "quota"),
    ],
)
async def test_errors_that_halt(bench, api, error, kind):
    it = await bench(in_turn(error, say("ok")), api)
    for _ in range(2):
        with pytest.raises(REFUSED) as caught:
            await it.agent.step()
        assert KEY not in f"{caught.value} {it.log} {it.session.trouble}"
    assert it.session.trouble.kind == kind and it.session.halted.is_set()
    assert (it.session.trouble.resets_at is not None) == (kind == "quota")
    assert len(it.server.requests) == 1


async def test_a_full_context_is_a_limit_until_a_call_succeeds(bench):
    it = await bench(in_turn(fail(400, "prompt is too long: 9 tokens > 8 maximum"), say("ok")), "anthropic")
    with pytest.raises(anthropic.BadRequestError):
        await it.agent.step()
    assert (it.session.limit_hit, it.session.trouble, it.session.halted.is_set()) == ("context", None, False)
    await it.agent.step()
    assert it.session.limit_hit is None


@every_api
@pytest.mark.parametrize(
    ("caps", "name"), [(Caps(turns=1), "turns"), (Caps(tokens=5), "tokens"), (Caps(cost_usd=1e-6), "cost")]
)
async def test_caps(bench, api, caps, name):
    it = await bench(api=api, caps=caps)
    await it.agent.step(stream=True)
    assert it.session.limit_hit is None
    with pytest.raises(REFUSED, match=f"limit on {name}") as caught:
        await it.agent.step()
    assert (caught.value.status_code, caught.value.response.headers["x-should-retry"]) == (400, "false")
    assert it.session.limit_hit == name and it.session.halted.is_set() and it.session.trouble is None
    assert totals(it.rows) == it.server.totals and it.session.transcript[-1].type == "tool_result"


@every_api
async def test_a_cut_stream_counts_as_its_reservation(bench, api):
    purse = Purse()
    it = await bench(lambda chat: Reply("word " * 50, cut=True), api, allowance=purse)
    with pytest.raises(Exception, match=r"(?i)connection|incomplete"):
        await it.agent.step(stream=True)
    [row] = it.rows
    assert (row["complete"], row["cost_usd"], row["output_tokens"]) == (False, None, None)
    assert purse.spent == charge(row) > 0 and it.session.trouble.kind == "provider"


async def test_a_try_that_may_have_been_billed_keeps_its_own_row(bench):
    purse = Purse()
    it = await bench(in_turn(Reply("lost", cut=True), say("ok")), allowance=purse)
    await it.agent.step()
    assert [row["complete"] for row in it.rows] == [False, True]
    assert purse.spent == pytest.approx(sum(map(charge, it.rows))) and it.session.trouble is None


@every_api
@pytest.mark.parametrize("stream", [False, True])
async def test_no_usage_is_unknown(bench, api, stream):
    it = await bench(lambda chat: Reply("ok", usage=False), api)
    path = {"anthropic": "/v1/messages", "openai-responses": "/v1/responses"}.get(api, "/v1/chat/completions")
    await (await it.post(path, stream=stream)).read()
    assert [(row["complete"], row["cost_usd"], row["input_tokens"]) for row in it.rows] == [(False, None, None)]
    assert it.session.calls == 1


async def test_an_error_inside_a_stream(bench):
    async def provider(request):
        text = 'event: error\ndata: {"type":"error","error":{"type":"overloaded_error","message":"Busy"}}\n\n'
        return web.Response(text=text, content_type="text/event-stream")

    it = await bench(api="anthropic", raw=provider)
    with pytest.raises(anthropic.APIStatusError, match="Busy"):
        await it.agent.step(stream=True)
    assert "Busy" in it.session.trouble.message and [row["complete"] for row in it.rows] == [False]


async def test_chunks_come_early_and_usage_outlives_the_client(bench):
    it = await bench(lambda chat: Reply("word " * 50, delay=0.2))
    response = await it.post(stream=True)
    assert await response.content.readany() and len(it.log) == 1
    response.close()
    await it.end()
    assert totals(it.rows) == it.server.totals and it.session.trouble is None


async def test_leaving_revokes_the_token_and_settles(bench):
    purse = Purse()
    it = await bench(lambda chat: Reply("word " * 50, delay=60), allowance=purse)
    response = await it.post(stream=True)
    await it.end()
    [row] = it.rows
    assert not row["complete"] and purse.spent == row["reserved_usd"] and it.session.trouble is None
    with pytest.raises(aiohttp.ClientPayloadError):
        await response.read()
    with pytest.raises(openai.AuthenticationError):
        await it.agent.step()


async def test_the_budget_says_no_and_overlapping_waits_count_once(bench):
    it = await bench(allowance=Purse(0.0, delay=0.3))
    started = asyncio.get_running_loop().time()
    assert [each.status for each in await asyncio.gather(*(it.post() for _ in range(5)))] == [400] * 5
    assert 0.29 <= it.session.waited <= asyncio.get_running_loop().time() - started
    assert it.session.trouble.kind == "budget" and it.session.halted.is_set() and not it.server.requests


@pytest.mark.parametrize(
    ("asked", "status"),
    [
        ({"path": "/v1/files"}, 404),
        ({"path": "/v1/messages"}, 404),
        ({"method": "GET"}, 404),
        ({"method": "GET", "headers": {"upgrade": "websocket"}}, 426),
        ({"headers": {"authorization": "Bearer wrong"}}, 401),
        ({"data": "[1"}, 400),
        ({"data": "x" * (33 * 2**20)}, 413),
        ({"model": "unpriced"}, 400),
        ({"background": True}, 400),
        ({"tools": [{"type": "image_generation"}]}, 400),
        ({"tools": [{"type": "web_search"}]}, 400),
    ],
)
async def test_what_does_not_pass(bench, asked, status):
    it = await bench(allowance=Purse())
    response = await it.post(**asked)
    assert response.status == status and (await response.json())["error"]["message"]
    assert not it.server.requests and not any(map(charge, it.rows))


async def test_the_key_replaces_the_token_and_does_not_come_back(bench):
    seen = {}

    async def provider(request):
        seen.update(request.headers)
        return web.json_response({"choices": [{"message": {"content": KEY}}]}, headers={"x-request-id": KEY})

    it = await bench(raw=provider)
    response = await it.post()
    assert f"Bearer {KEY}" in seen.values() and it.session.token not in str(seen)
    assert KEY not in f"{await response.text()} {response.headers} {it.session.transcript}"


async def test_a_subscription_is_sent_as_a_bearer_and_bills_nothing(bench):
    seen = []

    async def provider(request):
        seen.append({name.lower(): value for name, value in request.headers.items()})
        return web.json_response({"content": [], "usage": {"input_tokens": 10**6, "output_tokens": 0}})

    paid = await bench(api="anthropic", raw=provider)
    environ = {"ANTHROPIC_BASE_URL": paid.session.route.base_url, "CLAUDE_CODE_OAUTH_TOKEN": KEY}
    prices = {"anthropic/m": PRICES["lab/m"]}
    free = await bench(route=resolve("anthropic/m", {}, prices, environ, subscription=True))
    for it in (paid, free):
        await it.post("/v1/messages", headers={"anthropic-beta": "oauth-2025-04-20"})
    assert [(row["cost_usd"], row["billed_usd"]) for row in (*paid.rows, *free.rows)] == [(2, 2), (2, 0)]
    assert [(each.get("x-api-key"), each.get("authorization")) for each in seen] == [
        (KEY, None),
        (None, f"Bearer {KEY}"),
    ]
    assert seen[1]["anthropic-beta"] == "oauth-2025-04-20"
    keyed = resolve("anthropic/m", {}, {}, environ | {"ANTHROPIC_API_KEY": "k"}, subscription=True)
    assert keyed.auth == resolve("anthropic/m", {}, {}, environ).auth == "api_key"
    assert free.session.route.identity == keyed.identity | {"auth": "subscription"}


GEMINI = {
    "contents": [{"role": "user", "parts": [{"text": "hi"}]}],
    "tools": [{"functionDeclarations": [{"name": "run_shell_command", "description": "Runs it."}]}],
    "generationConfig": {"maxOutputTokens": 500},
}


def ask_gemini(it, method="generateContent", **body):
    headers = {"authorization": "", "x-goog-api-key": it.session.token}
    return it.post(f"/v1beta/models/m:{method}", data=json.dumps(GEMINI | body), headers=headers)


@pytest.mark.parametrize("method", ["generateContent", "streamGenerateContent?alt=sse"])
async def test_gemini_is_metered(bench, method):
    purse = Purse()
    it = await bench(lambda chat: replace(shell("ls", "Looking around."), thinking="Hm."), "gemini", allowance=purse)
    await (await ask_gemini(it, method)).read()
    assert (await (await ask_gemini(it, "countTokens")).json())["totalTokens"]
    [row] = it.rows
    assert totals(it.rows) == it.server.totals and row["cost_usd"] == purse.spent > 0
    assert [event.text or event.target for event in it.session.transcript] == ["hi", "Hm.", "Looking around.", "ls"]
    assert it.session.tools == {"run_shell_command": "Runs it."}


async def test_a_cut_gemini_stream_is_unknown_although_its_chunks_have_counts(bench):
    it = await bench(lambda chat: Reply("word " * 50, cut=True), "gemini")
    with pytest.raises(aiohttp.ClientPayloadError):
        await (await ask_gemini(it, "streamGenerateContent?alt=sse")).read()
    assert [(row["complete"], row["input_tokens"]) for row in it.rows] == [(False, None)]


@pytest.mark.parametrize(
    ("asked", "status"),
    [
        ({"method": "streamGenerateContent"}, 400),
        ({"method": "batchGenerateContent"}, 404),
        ({"tools": [{"googleSearch": {}}]}, 400),
        ({"tools": {"google_maps": {}}}, 400),
        ({"generationConfig": {"responseModalities": ["IMAGE"]}}, 400),
    ],
)
async def test_what_gemini_may_not_ask(bench, asked, status):
    it = await bench(api="gemini", allowance=Purse())
    assert (await ask_gemini(it, **asked)).status == status and not it.server.requests


async def test_params_reach_the_routes_own_model_and_its_reservation(bench):
    it = await bench(params={"max_tokens": 10**6, "reasoning": {"effort": "high"}, "top_p": None})
    for model in ("m", "small"):
        await it.post(model=model, reasoning={"effort": "low", "summary": "auto"}, top_p=1)
    own, other = it.server.requests
    assert own["reasoning"] == {"effort": "high", "summary": "auto"} and "top_p" not in own
    assert (other["reasoning"]["effort"], other["top_p"]) == ("low", 1)
    assert it.log[0]["reserved_usd"] > 10


async def test_without_params_the_bytes_pass_unchanged(bench):
    seen, data = [], b'{ "model":"m",\n"top_p": 1.50 }'

    async def provider(request):
        seen.append(await request.read())
        return web.json_response({"choices": []})

    await (await bench(raw=provider)).post(data=data)
    assert seen == [data]


BASH = [{"type": "function", "function": {"name": "bash"}}]


async def test_sub_agents_and_errands_are_told_apart(bench):
    it = await bench(lambda chat: say("ok"))
    child = {"x-parent-session-id": "root"}
    for tools, more in [([], {}), (BASH, {}), *((BASH, child | {"x-session-id": name}) for name in "aba")]:
        await it.post(tools=tools, headers={"user-agent": "opencode/1.19.5", **more})
    it.session.turn = 2
    await it.post()  # an unknown harness may do its work with no tools
    assert [row["agent"] for row in it.rows] == ["side", "main", "sub-1", "sub-2", "sub-1", "main"]
    assert it.session.calls == 5 and it.session.main_models == {"m"}
    assert [event.turn for event in it.session.transcript[-2:]] == [1, 2]


@pytest.mark.parametrize("status", [400, 401, 413, 503])
async def test_a_failed_errand_does_not_fail_the_session(bench, status):
    async def provider(request):
        return web.json_response({"error": {"message": "no"}}, status=status)

    it = await bench(raw=provider)
    await it.post(headers={"user-agent": "opencode/1.19.5"})
    assert (it.session.trouble, it.session.limit_hit, it.session.halted.is_set()) == (None, None, False)
    assert bool(it.session.side_trouble) == (status != 413) and all(row["error"] for row in it.rows)


async def test_helpers_load_and_wait_within_one_step(bench):
    """Codex's way: tools are deferred, skills are files, and sub-agents run in the background."""
    steps = [skill("tidy"), mcp("my-docs", "find"), delegate("Help."), say("Done.")]
    it = await bench(lambda chat: steps[chat.step], "openai-responses", mcp_servers=["my-docs"])
    tools = [{"type": "function", "name": "exec_command"}, {"type": "tool_search", "execution": "client"}]
    deferred = [("mcp__my_docs", ["find"]), ("multi_agent_v1", ["spawn_agent", "wait_agent"])]
    system = "- `r0` = `/skills`\n- tidy: (file: r0/tidy/SKILL.md)\nDeferred tool namespaces:\n- multi_agent_v1"
    history = [{"role": "user", "content": "Go."}]
    while history[-1].get("role") != "assistant":
        response = await it.post("/v1/responses", messages=None, instructions=system, input=history, tools=tools)
        history += [item := (await response.json())["output"][0]]
        if item["type"] == "tool_search_call":
            space, names = deferred.pop(0)
            found = [{"type": "namespace", "name": space, "tools": [{"name": name} for name in names]}]
            history.append({"type": "tool_search_output", "call_id": item["call_id"], "tools": found})
        elif item["type"] == "function_call":
            history.append({"type": "function_call_output", "call_id": item["call_id"], "output": '{"agent_id": "a"}'})
    made = [event for event in it.session.transcript if event.type == "tool_call"]
    assert [event.kind for event in made] == ["skill", "other", "mcp", "other", "agent", "other"]
    assert (made[0].arguments, made[2].target) == ({"cmd": "cat /skills/tidy/SKILL.md"}, "my-docs/find")
    assert made[-1].arguments["targets"] == ["a"] and {"multi_agent_v1", "mcp__my_docs__find"} < set(it.session.tools)


async def test_counting_is_free_and_compacting_is_not(bench):
    it = await bench(api="anthropic")
    counted = await it.agent.sdk.messages.count_tokens(model="m", messages=it.agent.history)
    assert counted.input_tokens and not it.rows
    it = await bench(api="openai-responses")
    await it.agent.sdk.responses.compact(model="m", input="a long story")
    assert totals(it.rows) == it.server.totals and it.server.calls == 1


async def test_malformed_arguments_reach_the_client_and_the_transcript(bench):
    it = await bench(lambda chat: call("bash", '{"command": '))
    reply = await it.agent.step()
    assert reply.choices[0].message.tool_calls[0].function.arguments == it.session.transcript[-1].text


async def test_a_rehearsal_keeps_the_list_price(bench):
    route = resolve("anthropic/claude-sonnet-5-5", {}, {}, {}, rehearse=True)
    it = await bench(api="anthropic", route=pickle.loads(pickle.dumps(route)), allowance=Purse())
    await it.agent.step()
    assert "scripted rehearsal" in (await it.agent.step()).content[0].text
    assert all(row["cost_usd"] and row["price_source"].startswith("genai-prices") for row in it.rows)


async def test_the_default_script_judges(bench):
    it = await bench()
    form = {"nonce": "n1", "verdicts": [{"id": "tidy", "evidence": "…", "verdict": "…"}]}
    it.agent.history[0]["content"] = f"Judge this.\nAnswer format: {json.dumps(form)}\n"
    answer = json.loads((await it.agent.step()).choices[0].message.content)
    assert (answer["nonce"], answer["verdicts"][0]["id"], answer["verdicts"][0]["verdict"]) == ("n1", "tidy", "no")


async def test_many_streams_are_open_at_once(bench):
    streams = min(500, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 5)  # four sockets each, here
    it = await bench(lambda chat: Reply("word " * 50, delay=60))
    responses = await asyncio.gather(*(it.post(stream=True) for _ in range(streams)))
    assert all(await asyncio.gather(*(each.content.readany() for each in responses))) and len(it.log) == streams
    await it.end()
    assert len(it.log) == 2 * streams


async def test_the_scripted_server_runs_by_itself(bench, tmp_path):
    script = tmp_path / "script.py"
    script.write_text("from quadrat.runner.scripted import say\ndef reply(chat): return say(chat.prompt)")
    command = [sys.executable, "-m", "quadrat.runner.scripted", str(script), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            it = await bench(url=process.stdout.readline().strip())
            assert (await it.agent.step()).choices[0].message.content == "List the files."
        finally:
            process.terminate()


async def test_a_faulty_script_is_not_the_agents_fault(bench):
    with pytest.raises(ValueError, match="must define"):
        ScriptedServer("x = 1")
    it = await bench("def reply(chat): return 1 / 0")
    assert (await it.post()).status == 400 and "ZeroDivisionError" in it.session.trouble.message


def test_planning_and_scripts_import_little():
    code = "import sys, quadrat.runner.scripted, quadrat.runner.gateway.prices; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"aiohttp", "genai_prices"} & set(loaded.split())
