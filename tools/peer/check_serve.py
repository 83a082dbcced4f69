"""OpenAI's client against `serve`, which must give the answers of `generate`."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import openai
from serving import SAMPLING, ask, generated, load, serve
from support import FIXTURES, REAL_MODEL, Case, parse_arguments, run_cases

QUESTION = "Name three metals, each with an emoji."


def client(case: Case) -> None:
    job = case.job(model=REAL_MODEL, max_new_tokens=24)
    expected = generated(job, [QUESTION] * 3, **SAMPLING)
    texts = [line["generated_text"] for line in expected]
    with serve(job) as server:
        options = SAMPLING | {"n": 3, "logprobs": True, "top_logprobs": 2}
        reply = server.chat(QUESTION, **options)
        case.expect("chat", [c.message.content for c in reply.choices] == texts)
        tokens = reply.choices[2].logprobs.content
        case.expect("logprobs", [t.logprob for t in tokens] == expected[2]["logprobs"])
        case.expect("top_logprobs", all(len(t.top_logprobs) == 2 for t in tokens))
        lengths = [len(line["generated_tokens"]) for line in expected]
        counts = (reply.usage.prompt_tokens, reply.usage.completion_tokens)
        case.expect(
            "usage", counts == (len(expected[0]["prompt_tokens"]), sum(lengths))
        )

        # This helper of the client joins the chunks, and checks their form.
        with server.client.chat.completions.stream(
            model=server.model,
            messages=ask(QUESTION),
            stream_options={"include_usage": True},
            **options,
        ) as stream:
            for _ in stream:
                joined = stream.current_completion_snapshot
        case.expect("stream", [c.message.content for c in joined.choices] == texts)
        case.expect("its usage", joined.usage.total_tokens == sum(counts))
        cached = joined.usage.prompt_tokens_details.cached_tokens
        case.expect("the prompt was kept", cached == counts[0] - 1)

        stop = texts[0][20:24]
        [cut] = server.chat(QUESTION, stop=stop, **SAMPLING).choices
        case.expect("stop", cut.message.content == texts[0].split(stop)[0])

        prompt = "The three primary colours are"
        [raw] = job.results("generate", prompt=prompt)
        complete = server.client.completions.create
        reply = complete(model=server.model, prompt=[prompt, raw["prompt_tokens"]])
        case.expect(
            "completions", {c.text for c in reply.choices} == {raw["generated_text"]}
        )
        chunks = complete(model=server.model, prompt=prompt, stream=True, logprobs=1)
        case.expect(
            "their stream",
            "".join(c.choices[0].text for c in chunks) == raw["generated_text"],
        )
        try:
            server.chat(QUESTION, presence_penalty=1)
            case.expect("a penalty is refused", False)
        except openai.BadRequestError as error:
            case.expect("a penalty is refused", error.param == "presence_penalty")


def tools(case: Case) -> None:
    """A tiny model learns one call by heart, and the client must get it back."""
    tool = {"type": "function", "function": {"name": "melt", "parameters": {}}}
    call = {"type": "function", "function": {"name": "melt", "arguments": {"kg": 2}}}
    reply = {"role": "assistant", "content": "", "tool_calls": [call]}
    data = case.folder / "call.jsonl"
    data.write_text(json.dumps({"messages": [*ask("Melt."), reply], "tools": [tool]}))
    job = case.job(
        model=FIXTURES / "llama",
        custom_chat_template="chatml-tools",
        train_dataset=data,
        learning_rate=1e-2,
        max_steps=80,
    )
    job.train()
    with serve(job) as server:
        [choice] = server.chat("Melt.", tools=[tool]).choices
        case.expect(choice.finish_reason, choice.finish_reason == "tool_calls")
        *_, last = server.chat("Melt.", tools=[tool], stream=True)
        for message in (choice.message, last.choices[0].delta):
            function = message.tool_calls[0].function
            case.expect(function.arguments, json.loads(function.arguments) == {"kg": 2})


def disconnects(case: Case) -> None:
    """The queue fills up, and has room again once its clients have left."""
    body = {"messages": ask("Write a long story."), "n": 128, "max_tokens": 4000}
    body |= {"temperature": 50}

    def settles_at(full: bool) -> bool:
        deadline = time.monotonic() + 30
        while time.monotonic() < deadline:
            try:
                server.chat("Hi", max_tokens=1, timeout=2)
                if not full:
                    return True
            except openai.RateLimitError:
                if full:
                    return True
            except openai.APITimeoutError:
                pass
            time.sleep(0.1)
        return False

    with serve(case.job(model=REAL_MODEL)) as server:
        connections = [
            server.post(json.dumps(body | {"stream": i % 2 == 0}).encode())
            for i in range(8)
        ]
        time.sleep(1)
        case.expect("a full queue gives 429", settles_at(full=True))
        for connection in connections:
            connection.close()
        case.expect("places are freed", settles_at(full=False))


def large_bodies(case: Case) -> None:
    """Each parses into many small values, and is then refused."""
    body = json.dumps({"messages": ask("hi") * 100_000}).encode()

    def refused(_: int) -> bool:
        with server.post(body) as connection:
            return connection.recv(12) == b"HTTP/1.1 400"

    with (
        serve(case.job(model=FIXTURES / "llama")) as server,
        ThreadPoolExecutor(4) as pool,
    ):
        before = server.resident_mib()
        case.expect("refused", all(pool.map(refused, range(12))))
        after = server.resident_mib()
    case.expect(f"{before:.0f} MiB, then {after:.0f}", after < before + 30)


def many_clients(case: Case) -> None:
    load(case.job(model=FIXTURES / "llama"), 8, case)


if __name__ == "__main__":
    cases = {
        f.__name__: f for f in (client, tools, disconnects, large_bodies, many_clients)
    }
    run_cases(cases, parse_arguments(__doc__, data=False))
