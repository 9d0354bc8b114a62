"""The official SDKs, through the proxy, against a real llama.cpp and a real Ollama."""

import json
import os
from contextlib import closing

import anthropic
import httpx
import openai
import pytest

from tests.support.environment import eventually, missing
from tests.support.llamacpp import llama_server
from tests.support.proxy import Proxy

pytestmark = [pytest.mark.live, pytest.mark.slow, pytest.mark.xdist_group("ollama")]

HELLO = [{"role": "user", "content": "Say hello."}]
ASK = [{"role": "user", "content": "What is the weather in Paris?"}]
CITY = {"type": "object", "properties": {"city": {"type": "string", "enum": ["Paris"]}}, "required": ["city"]}
FUNCTION = {"name": "weather", "description": "The weather in a city", "parameters": CITY}
CALL = '<tool_call>\n{"name": "weather", "arguments": {"city": "Paris"}}\n</tool_call>'
TURN = "<|im_start|>user\nWhat is the weather in Paris?<|im_end|>\n<|im_start|>assistant\n"
# A model this small calls a tool only by example, so each template shows it some.
EXAMPLES = f"{TURN}{CALL}<|im_end|>\n" * 4
OLLAMA_TEMPLATE = (
    "{{ if .Tools }}" + EXAMPLES + "{{ end }}{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}"
    '{{ if .ToolCalls }}<tool_call>\n{{ range .ToolCalls }}{"name": "{{ .Function.Name }}", '
    '"arguments": {{ .Function.Arguments }}}\n{{ end }}</tool_call>{{ end }}<|im_end|>\n{{ end }}'
    "<|im_start|>assistant\n"
)
LLAMACPP_TEMPLATE = (
    "{% if tools %}{% for tool in tools %}{{ tool | tojson }}\n{% endfor %}" + EXAMPLES + "{% endif %}"
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content or '' }}"
    '{% for call in message.tool_calls or [] %}<tool_call>\n{"name": "{{ call.function.name }}", '
    '"arguments": {{ call.function.arguments | tojson }}}\n</tool_call>{% endfor %}<|im_end|>\n{% endfor %}'
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
MODEL = "tool-user"


@pytest.fixture(scope="module", params=["llama.cpp", "Ollama"])
def server(request):
    if request.param == "llama.cpp":
        gguf = os.environ.get("TEST_GGUF") or missing("TEST_GGUF, a small model for llama.cpp")
        with llama_server(gguf, 1, "--alias", MODEL, "--chat-template", LLAMACPP_TEMPLATE) as (url, _):
            yield url
    else:
        url, options = request.getfixturevalue("ollama"), {"num_thread": 1, "temperature": 0}
        made = {"model": MODEL, "from": "smollm2-135m", "template": OLLAMA_TEMPLATE, "parameters": options}
        httpx.post(f"{url}/api/create", json=made, timeout=120).raise_for_status()
        yield url
        httpx.request("DELETE", f"{url}/api/delete", json={"model": MODEL})


@pytest.fixture(scope="module")
def proxy(server, tmp_path_factory):
    with closing(Proxy(tmp_path_factory.mktemp("proxy"), None, server)) as proxy:
        yield proxy


@pytest.fixture(autouse=True)
def each_request_that_finishes_is_learned(proxy):
    yield
    eventually(lambda: proxy.learned() == proxy.metric("attempts_total", end="finished"))
    assert proxy.metric("attempts_total", end="failed") == proxy.metric("overdue_total") == 0


def cached(create, **request):
    """The second answer. Even at temperature 0, a server may answer a prompt otherwise once it has cached it."""
    create(**request)
    return create(**request)


def test_chat_and_completions(proxy):
    sdk, how = proxy.openai, {"model": MODEL, "max_tokens": 8, "temperature": 0}
    assert any(model.id.startswith(MODEL) for model in sdk.models.list())
    whole = cached(sdk.chat.completions.create, messages=HELLO, **how).choices[0].message.content
    chunks = list(sdk.chat.completions.create(messages=HELLO, stream=True, **how))
    assert whole and "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == whole
    assert not any(chunk.usage for chunk in chunks)
    counted = sdk.chat.completions.create(messages=HELLO, stream=True, stream_options={"include_usage": True}, **how)
    assert list(counted)[-1].usage.completion_tokens > 0
    whole = cached(sdk.completions.create, prompt="One, two,", **how).choices[0].text
    chunks = list(sdk.completions.create(prompt="One, two,", stream=True, **how))
    assert whole and "".join(chunk.choices[0].text for chunk in chunks) == whole


def test_responses(proxy):
    sdk, how = proxy.openai, {"model": MODEL, "input": "Say hello.", "max_output_tokens": 8, "temperature": 0}
    whole = cached(sdk.responses.create, **how).output_text
    events = list(sdk.responses.create(stream=True, **how))
    assert whole and "".join(event.delta for event in events if event.type == "response.output_text.delta") == whole


def test_messages(proxy):
    sdk, how = proxy.anthropic, {"model": MODEL, "messages": HELLO, "max_tokens": 8, "extra_body": {"temperature": 0}}
    whole = cached(sdk.messages.create, **how).content[0].text
    with sdk.messages.stream(**how) as stream:
        assert stream.get_final_text() == whole != ""


def test_openais_tool_calls(proxy):
    tools = [{"type": "function", "function": FUNCTION}]
    chat, how = proxy.openai.chat.completions, {"model": MODEL, "tools": tools, "max_tokens": 60, "temperature": 0}
    with chat.stream(messages=ASK, **how) as stream:
        replies = [stream.get_final_completion(), chat.create(messages=ASK, **how)]
    for reply in replies:
        (call,) = reply.choices[0].message.tool_calls
        assert (call.function.name, json.loads(call.function.arguments)) == ("weather", {"city": "Paris"})
    result = {"role": "tool", "tool_call_id": call.id, "content": "Sunny"}
    assert chat.create(messages=[*ASK, reply.choices[0].message, result], **how).choices[0].finish_reason


def test_anthropics_tool_calls(proxy):
    tools = [{"name": "weather", "description": FUNCTION["description"], "input_schema": CITY}]
    how = {"model": MODEL, "messages": ASK, "tools": tools, "max_tokens": 60, "extra_body": {"temperature": 0}}
    with proxy.anthropic.messages.stream(**how) as stream:
        replies = [stream.get_final_message(), proxy.anthropic.messages.create(**how)]
    for reply in replies:
        calls = [(block.name, block.input) for block in reply.content if block.type == "tool_use"]
        assert calls == [("weather", {"city": "Paris"})]


def test_an_unknown_model_and_a_servers_own_refusal_raise_each_sdks_errors(proxy):
    with pytest.raises(openai.NotFoundError):
        proxy.openai.chat.completions.create(model="absent", messages=HELLO)
    with pytest.raises(anthropic.NotFoundError):
        proxy.anthropic.messages.create(model="absent", messages=HELLO, max_tokens=8)
    with pytest.raises(openai.BadRequestError):
        proxy.openai.chat.completions.create(model=MODEL, messages="not a list")
