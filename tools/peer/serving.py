"""Starts `serve`, and loads it with good and bad clients."""

import contextlib
import json
import random
import socket
import subprocess
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import openai
from support import Case, Job, Json, TrainerError, write_jsonl

CLIENTS = 64
SAMPLING: Json = {"temperature": 0.8, "top_p": 0.95, "seed": 5}


@dataclass(frozen=True)
class Server:
    url: str
    pid: int
    client: Any
    model: str

    def chat(self, question: str, **options: Any) -> Any:
        return self.client.chat.completions.create(
            model=self.model, messages=ask(question), **options
        )

    def resident_mib(self) -> float:
        pages = Path(f"/proc/{self.pid}/statm").read_text().split()[1]
        return int(pages) / 256

    def post(self, body: bytes, length: int | None = None) -> socket.socket:
        """Sends a request by hand, and leaves the connection open."""
        parts = urlsplit(self.url)
        connection = socket.create_connection((parts.hostname, parts.port))
        head = "POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\n"
        head += f"Content-Length: {length or len(body)}\r\n\r\n"
        connection.sendall(head.encode() + body)
        return connection


def ask(question: str) -> list[Json]:
    return [{"role": "user", "content": question}]


@contextlib.contextmanager
def serve(job: Job) -> Iterator[Server]:
    line = job.command_line("serve", port=0)
    with (
        (job.folder / "stderr").open("w") as errors,
        subprocess.Popen(
            line, stdout=subprocess.PIPE, stderr=errors, text=True
        ) as child,
    ):
        try:
            assert child.stdout
            url = child.stdout.readline().strip()
            if not url:
                raise TrainerError((job.folder / "stderr").read_text())
            http = openai.DefaultHttpxClient(trust_env=False)
            client = openai.OpenAI(
                base_url=url, api_key="unused", max_retries=0, http_client=http
            )
            yield Server(url, child.pid, client, client.models.list().data[0].id)
        finally:
            child.terminate()


def generated(job: Job, questions: list[str], **settings: Any) -> list[Json]:
    rows = [{"messages": ask(question)} for question in questions]
    prompts = write_jsonl(job.folder / "prompts.jsonl", rows)
    return job.results("generate", prompts=prompts, **settings)


def misbehave(server: Server, rng: random.Random) -> bool:
    """Returns whether the server reacted as it should."""
    endless = {"messages": ask("Go on."), "max_tokens": 10**6, "n": 4}
    kind = rng.randrange(5)
    if kind < 2:
        with server.post(json.dumps(endless | {"stream": kind == 0}).encode()):
            time.sleep(rng.random() / 4)
        return True
    if kind == 2:
        server.post(b'{"messages": [', length=1000).close()
        return True
    body, status = (rng.randbytes(200), 400) if kind == 3 else (b" " * (5 << 20), 413)
    with server.post(body) as connection:
        return connection.recv(12) == f"HTTP/1.1 {status}".encode()


def load(job: Job, seconds: float, case: Case) -> None:
    """A quarter of the clients misbehave, and the rest must not notice."""
    questions = [f"Say something about the number {i}." for i in range(200)]
    expected = generated(job, questions, max_new_tokens=16, **SAMPLING)

    def client(number: int) -> Counter[str]:
        rng = random.Random(number)
        counts = Counter[str]()
        while time.monotonic() < end:
            if number % 4 == 0:
                counts["bad requests" if misbehave(server, rng) else "wrong"] += 1
                time.sleep(0.2)
                continue
            i, stream = rng.randrange(len(questions)), rng.random() < 0.5
            reply = server.chat(questions[i], max_tokens=16, stream=stream, **SAMPLING)
            if stream:
                text = "".join(chunk.choices[0].delta.content for chunk in reply)
            else:
                text = reply.choices[0].message.content
            counts["right" if text == expected[i]["generated_text"] else "wrong"] += 1
        return counts

    with serve(job) as server, ThreadPoolExecutor(CLIENTS) as pool:
        end = time.monotonic() + seconds
        results = pool.map(client, range(CLIENTS))
        memory = []
        while time.monotonic() < end:
            memory.append(server.resident_mib())
            time.sleep(0.1)
        counts = sum(results, Counter[str]())
    case.expect(str(dict(counts)), counts["wrong"] == 0 and counts["right"] >= 48)
    early, late = max(memory[: len(memory) // 2]), max(memory[len(memory) // 2 :])
    case.expect(f"peak MiB {early:.0f}, then {late:.0f}", late < 1.1 * early)
