"""OpenAI's and Ollama's routes, through their own clients and in the shapes that other programs send."""

import base64
import json
import socket

import ollama
import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from runtime.serve.chat import latest_images
from runtime.serve.limits import MAX_IMAGES, MAX_JSON_VALUES
from tests.runtime.serve.stage import inline, png

RED, GREEN, BLUE = png("red"), png("green"), png("blue")
TOOL = {"type": "function", "function": {"name": "search", "parameters": {"type": "object"}}}
ROUTES = ["/v1/chat/completions", "/api/generate", "/api/chat"]


def asking(*images):
    """As Frigate asks: a prompt, then each thumbnail."""
    urls = [
        image if isinstance(image, str) else f"data:image/jpeg;base64,{inline(image)}" for image in images
    ]
    parts = [{"type": "image_url", "image_url": {"url": url, "detail": "low"}} for url in urls]
    return [{"role": "user", "content": [{"type": "text", "text": "What is the person's intent?"}, *parts]}]


@pytest.fixture(scope="module")
def gpt(client):
    return openai.OpenAI(base_url=f"{client.url}/v1", api_key="unused", max_retries=0)


@pytest.fixture(scope="module")
def llama(client):
    return ollama.Client(client.url)


def test_openai_gets_a_line_for_each_image_in_the_specified_shape(gpt):
    raw = gpt.chat.completions.with_raw_response.create(model="gpt-4o", messages=asking(RED, BLUE, RED))
    reply = ChatCompletion.model_validate_json(raw.text)
    assert reply.choices[0].message.content == "a red board\nunsure: a blue board\na red board"
    assert (reply.model, reply.choices[0].finish_reason, reply.usage.total_tokens) == ("stub", "stop", 10)
    assert [caption["unsure"] for caption in reply.captions] == [False, True, False]


def test_openai_streams_words_then_the_finish_then_the_usage(gpt):
    options = {"stream": True, "stream_options": {"include_usage": True}}
    chunks = list(gpt.chat.completions.create(model="stub", messages=asking(RED, GREEN), **options))
    *words, finish, usage = (ChatCompletionChunk.model_validate(chunk.to_dict()) for chunk in chunks)
    assert "".join(chunk.choices[0].delta.content for chunk in words) == "a red board\na green board"
    assert (words[0].choices[0].delta.role, finish.choices[0].finish_reason) == ("assistant", "stop")
    assert (usage.choices, usage.usage.completion_tokens, len({chunk.id for chunk in chunks})) == ([], 6, 1)


@pytest.mark.parametrize(
    ("options", "texts", "finish"),
    [
        ({"max_tokens": 2}, ["a red"], "length"),
        ({"max_completion_tokens": 3}, ["a red board"], "stop"),
        ({"stop": ["board", "red"]}, ["a"], "stop"),
        ({"n": 2, "temperature": 2}, ["a red board"] * 2, "stop"),
        (
            {"tools": [TOOL], "tool_choice": "none", "response_format": {"type": "text"}},
            ["a red board"],
            "stop",
        ),
    ],
)
def test_openai_options(gpt, options, texts, finish):
    choices = gpt.chat.completions.create(model="stub", messages=asking(RED), **options).choices
    assert [(one.message.content, one.finish_reason) for one in choices] == [(text, finish) for text in texts]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tools": [TOOL]}, "cannot call tools"),
        ({"response_format": {"type": "json_object"}}, "not JSON"),
        ({"response_format": {"type": "json_schema", "json_schema": {"name": "review"}}}, "not JSON"),
        ({"messages": [{"role": "user", "content": "Hello"}]}, "no image"),
        ({"messages": asking(RED, b"junk")}, "image 2: not an image"),
    ],
)
def test_openai_errors_name_the_cause(gpt, options, cause):
    with pytest.raises(openai.BadRequestError, match=cause) as raised:
        gpt.chat.completions.create(**{"model": "stub", "messages": asking(RED), "stream": True, **options})
    assert raised.value.type == "invalid_request_error"


def test_both_clients_find_the_model(gpt, llama, client):
    assert [model.id for model in gpt.models.list()] == ["stub", "stub:plain", "stub:sure"]
    assert gpt.models.retrieve("stub").id == "stub"
    assert [model.model for model in llama.list().models] == ["stub:latest", "stub:plain", "stub:sure"]
    assert client.get("/api/version").json()["version"][0].isdigit()


def test_frigate_checks_the_model_then_generates_from_thumbnails(llama):
    shown = llama.show("stub:sure")
    assert not shown.get("error") and shown.get("capabilities") == ["completion", "vision"]
    options = {"temperature": 0.5, "repeat_penalty": 1.05, "presence_penalty": 0.3}
    reply = llama.generate(
        "stub:sure", "Describe the person", images=[RED, RED, BLUE, GREEN], options=options
    )
    assert (reply["response"], reply.done_reason, reply.eval_count) == (
        "a red board\na green board",
        "stop",
        6,
    )


@pytest.mark.parametrize(
    ("model", "text"),
    [("gemma3:latest", "unsure: a blue board"), ("x:plain", "a blue board"), ("x:sure", "")],
)
def test_photoprism_gets_an_unsure_caption_as_the_models_tag_says(client, model, text):
    sent = {"id": "1", "model": model, "prompt": "Create a caption", "suffix": "", "stream": False}
    sent |= {"options": {"temperature": 0.1}, "images": [inline(BLUE)]}
    reply = client.post("/api/generate", json=sent).json()
    assert (reply["response"], reply["done"]) == (text, True)


def test_home_assistant_streams_a_chat_about_its_latest_attachment(llama):
    messages = [
        {"role": "system", "content": "You are a voice assistant"},
        {"role": "user", "content": "Before?", "images": [RED]},
        {"role": "assistant", "content": "a red board"},
        {"role": "user", "content": "And now?", "images": [GREEN]},
    ]
    options = {
        "tools": None,
        "keep_alive": "-1s",
        "options": {"num_ctx": 8192},
        "think": False,
        "format": None,
    }
    parts = list(llama.chat("stub:latest", messages, stream=True, **options))
    assert [part.message.content for part in parts] == ["a", " green", " board", ""]
    assert [part.done for part in parts] == [False, False, False, True]


def test_ollama_streams_unless_told_not_to_and_loads_on_an_empty_request(client, llama):
    reply = client.post("/api/generate", json={"images": [inline(RED)], "options": {"num_predict": 2}})
    lines = [json.loads(line) for line in reply.data.splitlines()]
    assert [line["response"] for line in lines] == ["a", " red", ""] and lines[-1]["done_reason"] == "length"
    assert llama.generate("stub", images=[RED], options={"num_predict": -1}).response == "a red board"
    assert llama.generate("stub").done_reason == llama.chat("stub").done_reason == "load"


def test_ollama_errors_name_the_cause(llama):
    for schema in ("json", {"type": "object"}):
        with pytest.raises(ollama.ResponseError, match="not JSON"):
            llama.generate("stub", "Label this", images=[RED], format=schema)
    with pytest.raises(ollama.ResponseError, match="cannot call tools"):
        llama.chat("stub", [{"role": "user", "images": [RED]}], tools=[TOOL])
    with pytest.raises(ollama.ResponseError, match="no image"):
        llama.generate("stub", "Hello")
    with pytest.raises(ollama.ResponseError, match=f"limit of {MAX_IMAGES}"):
        llama.generate("stub", images=[RED] * (MAX_IMAGES + 1))


def test_no_address_is_fetched_and_no_path_opened(client, tmp_path):
    photo = tmp_path / "photo.png"
    photo.write_bytes(RED)
    with socket.create_server(("127.0.0.1", 0)) as site:
        for image in (f"http://127.0.0.1:{site.getsockname()[1]}/a.png", photo.as_uri(), str(photo)):
            for route, sent in zip(ROUTES, ({"messages": asking(image)}, {"images": [image]}), strict=False):
                reply = client.post(route, json=sent)
                assert reply.status == 400 and b"inline" in reply.data
        site.setblocking(False)
        with pytest.raises(BlockingIOError):
            site.accept()


@given(st.binary(min_size=1, max_size=200))
def test_base64_is_read_as_programs_write_it(image):
    plain = inline(image)
    forms = [plain, plain.rstrip("="), f"data:image/png;base64,{plain}", base64.encodebytes(image).decode()]
    forms.append(base64.urlsafe_b64encode(image).decode())
    assert latest_images([("user", forms)]) == [image] * len(forms)


FIELDS = [
    "messages",
    "role",
    "content",
    "image_url",
    "url",
    "images",
    "options",
    "stop",
    "n",
    "format",
    "tools",
]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(FIELDS), inner, max_size=4),
)


@given(st.sampled_from(ROUTES), st.dictionaries(st.sampled_from(FIELDS), VALUES))
def test_no_json_is_a_failure_of_the_server(client, route, sent):
    reply = client.post(route, json=sent)
    assert reply.status == 400 or reply.json()["done_reason"] == "load"


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"", 400),
        (b'{"model": "\xff"}', 400),
        (b'{"model": "\\ud800"}', 400),
        (b'{"x":' + b"[" * 100_000, 400),
        (b'{"format":' + b"9" * 5000 + b"}", 400),
        (b'{"messages": [' + b"{}," * MAX_JSON_VALUES * 2, 413),
    ],
    ids=["empty", "latin", "surrogate", "deep", "digits", "many"],
)
def test_broken_json_is_refused(client, body, status):
    assert {client.post(route, body).status for route in ROUTES} == {status}
