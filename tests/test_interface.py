"""What programs may rely on."""

import inspect
import os
from pathlib import Path

import pytest
import typer.main

import tasktime
import tasktime.client
from tasktime.cli import app


def parameters(function):
    """A positional parameter keeps its place, so its number is part of the promise."""
    found = [
        p for p in inspect.signature(function).parameters.values() if p.name != "self" and p.kind != p.VAR_POSITIONAL
    ]
    return [f"{p.name}=" if p.kind == p.KEYWORD_ONLY else f"{n}:{p.name}" for n, p in enumerate(found)]


def python_names():
    for module in (tasktime, tasktime.client):
        for name in module.__all__:
            exported, path = getattr(module, name), f"{module.__name__}.{name}"
            is_plain_error = (
                inspect.isclass(exported) and issubclass(exported, Exception) and "__init__" not in vars(exported)
            )
            yield " ".join([path, *([] if is_plain_error else parameters(exported))])
            for member, value in inspect.getmembers(exported, inspect.isfunction):
                if not member.startswith("_"):
                    yield " ".join([f"{path}.{member}", *parameters(value)])


def flags():
    for name, command in typer.main.get_command(app).commands.items():
        yield " ".join([f"tasktime-{name}", *(flag for p in command.params for flag in p.opts if flag.startswith("-"))])


def routes(server):
    for path, methods in server.http.get("/openapi.json").json()["paths"].items():
        for method, operation in methods.items():
            body = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema", {})
            fields = body.get("anyOf", [body])[0].get("properties", {})
            yield " ".join([f"{method.upper()}:{path}", *(p["name"] for p in operation.get("parameters", [])), *fields])


def words(lines):
    return {name: set(rest) for name, *rest in map(str.split, lines)}


def test_the_interface_is_exactly_what_is_listed(server):
    """After adding to it, run this test once with RECORD_INTERFACE=1."""
    path, actual = Path(__file__).parent / "interface.txt", [*python_names(), *flags(), *routes(server)]
    if os.environ.get("RECORD_INTERFACE"):
        path.write_text("\n".join(actual) + "\n")
    assert words(actual) == words(path.read_text().splitlines())


@pytest.mark.parametrize("release", ["1.0.0", "1.1.0"])
def test_nothing_that_was_released_is_gone(release):
    folder = Path(__file__).parent
    today = words((folder / "interface.txt").read_text().splitlines())
    for name, released in words((folder / "released" / f"interface-{release}.txt").read_text().splitlines()).items():
        assert released <= today[name], name
