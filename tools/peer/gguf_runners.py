"""Runs exported models in the pinned llama.cpp and Ollama, on loopback.

with llama_cpp(gguf) as server:
    server.ask("Who are you?")
with ollama(modelfile) as server:
    server.ask("Who are you?")
"""

import contextlib
import functools
import json
import os
import socket
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from support import Json

START_SECONDS = 120
# No proxy that the environment names should see these requests.
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@functools.cache
def programs(environment: str) -> Path:
    """Returns the folder with the programs of `ggml` or `ollama`."""
    install = ["third_party/install_env.sh", environment]
    return Path(subprocess.check_output(install, text=True).strip()) / "bin"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def call(port: int, path: str, body: Json | None = None) -> Any:
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}{path}", data, {"Content-Type": "application/json"}
    )
    try:
        with OPENER.open(request, timeout=600) as response:
            return json.load(response)
    except urllib.error.HTTPError as error:
        error.add_note(error.read().decode(errors="replace"))
        raise


@contextlib.contextmanager
def running(
    command: Sequence[str | Path], port: int, health: str, env: Mapping[str, str]
) -> Iterator[subprocess.Popen[bytes]]:
    """Keeps a server running, from when the path `health` answers."""
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, stdout=log, stderr=log, env=env) as process,
    ):
        try:
            deadline = time.monotonic() + START_SECONDS
            while True:
                with contextlib.suppress(OSError):
                    call(port, health)
                    break
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    output = log.read()[-2000:].decode(errors="replace")
                    raise RuntimeError(f"{command[0]} did not start:\n{output}")
                time.sleep(0.02)
            yield process
        finally:
            process.terminate()


def as_messages(question: str | list[Json]) -> list[Json]:
    if isinstance(question, str):
        return [{"role": "user", "content": question}]
    return question


@dataclass(frozen=True)
class LlamaCpp:
    port: int

    def ask(self, question: str | list[Json], max_tokens: int = 128) -> str:
        """Returns the greedy answer to a user's message, or to a conversation."""
        body = {
            "messages": as_messages(question),
            "temperature": 0,
            "max_tokens": max_tokens,
        }
        [choice] = call(self.port, "/v1/chat/completions", body)["choices"]
        return str(choice["message"]["content"])

    def encode(self, text: str) -> list[int]:
        body = {"content": text, "add_special": True}
        return list(call(self.port, "/tokenize", body)["tokens"])

    def encode_chat(self, messages: list[Json]) -> list[int]:
        body = {"messages": messages}
        return self.encode(call(self.port, "/apply-template", body)["prompt"])

    def logprobs(self, prompt: list[int], answer: list[int]) -> list[float]:
        """Requires each token of `answer` to be among the 20 likeliest."""
        # The server reports nothing for a token that is only part of a character.
        # A bias avoids those, and does not change the reported probabilities.
        bias = [[self.encode("a")[-1], 1000]]
        settings = {"n_predict": 1, "n_probs": 20, "logit_bias": bias}
        found = []
        for index, token in enumerate(answer):
            body = settings | {"prompt": prompt + answer[:index], "temperature": 0}
            [step] = call(self.port, "/completion", body)["completion_probabilities"]
            likeliest = {top["id"]: top["logprob"] for top in step["top_logprobs"]}
            found.append(likeliest.get(token, float("-inf")))
        return found


@contextlib.contextmanager
def llama_cpp(
    gguf: Path, context: int = 2048, threads: int = 1, cache_type: str = "f16"
) -> Iterator[LlamaCpp]:
    port = free_port()
    options = (
        f"--host 127.0.0.1 --port {port} --ctx-size {context} --threads {threads} "
        f"--cache-type-k {cache_type} --cache-type-v {cache_type} "
        "--parallel 1 --no-warmup --fit off --flash-attn off --offline"
    )
    command = [str(programs("ggml") / "llama-server"), "--model", str(gguf)]
    with running(command + options.split(), port, "/health", os.environ) as process:
        yield LlamaCpp(port)
        # It has nothing to save, and takes a second to stop by itself.
        process.kill()


@dataclass(frozen=True)
class Ollama:
    port: int

    def chat(self, question: str | list[Json], **settings: Any) -> Json:
        body = {"model": "exported", "messages": as_messages(question), "stream": False}
        return dict(call(self.port, "/api/chat", body | settings))

    def ask(self, question: str | list[Json], max_tokens: int = 128) -> str:
        """Returns the answer with the Modelfile's settings, which are greedy."""
        options = {"num_predict": max_tokens, "num_thread": 1}
        return str(self.chat(question, options=options)["message"]["content"])

    def prompt(self, messages: list[Json]) -> str:
        """Returns what the Modelfile's template prints."""
        reply = self.chat(messages, _debug_render_only=True, options={"num_thread": 1})
        return str(reply["_debug_info"]["rendered_template"])


@contextlib.contextmanager
def ollama(modelfile: Path) -> Iterator[Ollama]:
    """Creates the model in a server of its own, which keeps nothing."""
    program = programs("ollama") / "ollama"
    port = free_port()
    with tempfile.TemporaryDirectory() as home:
        env = os.environ | {
            "HOME": home,
            "OLLAMA_MODELS": f"{home}/models",
            "OLLAMA_HOST": f"127.0.0.1:{port}",
            "OLLAMA_NO_CLOUD": "1",
        }
        with running([program, "serve"], port, "/api/version", env):
            create = [str(program), "create", "exported", "-f", str(modelfile)]
            made = subprocess.run(create, env=env, capture_output=True, check=False)
            if made.returncode != 0:
                raise RuntimeError(made.stderr[-1000:].decode(errors="replace"))
            yield Ollama(port)
