"""Generating the replies of concurrent chats in batches, each with its own sampling."""

import asyncio
import secrets
import threading
from collections.abc import AsyncGenerator, Sequence
from contextlib import ExitStack
from typing import Annotated, Any, Literal, NamedTuple

import torch
from pydantic import BaseModel, Field

from probeline.activations.model.sampling import Sampler, Sampling
from probeline.monitor.decoding import Decoder
from probeline.monitor.generation import Generation
from probeline.serving.batcher import Batcher, QueuedJob
from probeline.serving.schemas import ChatBody
from probeline.serving.session import ChatSession, Step

THREADS, GATHER_SECONDS = 8, 0.02
"""A batch cannot be joined once it runs, so several run side by side."""
BATCH_ROWS, BATCH_TOKENS = 16, 8192
LONG_PROMPT = 1024
"""Prompts of more tokens have threads of their own, so that short ones never wait for them."""
Stop = Annotated[str, Field(min_length=1, max_length=256)]


class StreamOptions(BaseModel):
    include_usage: bool | None = False


class TextFormat(BaseModel):
    type: Literal["text"]


class TransformersChatBody(ChatBody):
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    temperature: float = Field(1, ge=0, le=2)
    top_p: float = Field(1, ge=0, le=1)
    seed: int | None = None
    stop: Stop | Annotated[list[Stop], Field(max_length=4)] = Field(default_factory=list)
    response_format: TextFormat = TextFormat(type="text")
    logit_bias: dict[str, float] = Field({}, max_length=0)
    top_logprobs: Literal[0] = 0
    logprobs: Literal[False] = False
    frequency_penalty: float = Field(0, ge=0, le=0)
    presence_penalty: float = Field(0, ge=0, le=0)


class BatchRow(NamedTuple):
    generation: Generation
    sampling: Sampling
    forced: Sequence[int]
    """The tokens that the reply must begin with."""


class TransformersEngine:
    def __init__(self, model: Any, tokenizer: Any) -> None:
        self._decoder, self._tokenizer = Decoder(model), tokenizer
        self.context = self._decoder.context
        self._short, self._long = (Batcher(self._generate, _fits, THREADS, GATHER_SECONDS) for _ in range(2))
        self._long_prefill = threading.Lock()

    async def steps(
        self, session: ChatSession[TransformersChatBody], opening: str = "", *, markup: bool = False
    ) -> AsyncGenerator[Step, None]:
        """The reply begins with `opening`, and with `markup` its text has special tokens. Closing this generator ends
        the reply at its next token."""
        body, loop = session.body, asyncio.get_running_loop()
        stop = [body.stop] if isinstance(body.stop, str) else body.stop
        modes = [probe.mode for probe in session.probes]
        generation = Generation(session.prompt, modes, session.limit, self._tokenizer, stop, markup=markup)
        queue: asyncio.Queue[Step | None] = asyncio.Queue()

        def send(text: str, tokens: list[int]) -> None:
            loop.call_soon_threadsafe(queue.put_nowait, _step(generation, text, tokens))

        generation.listener = send
        seed = secrets.randbits(63) if body.seed is None else body.seed % 2**63
        batcher = self._long if len(session.prompt.ids) > LONG_PROMPT else self._short
        forced = self._tokenizer.backend_tokenizer.encode(opening, add_special_tokens=False).ids
        job = batcher.submit(BatchRow(generation, Sampling(seed, body.temperature, body.top_p), forced), session.id)
        job.add_done_callback(lambda _: loop.call_soon_threadsafe(queue.put_nowait, None))
        try:
            while (step := await queue.get()) is not None:
                yield step
            job.result()
        finally:
            generation.cancelled = True
            job.cancel()

    def close(self) -> None:
        self._short.close()
        self._long.close()

    def _generate(self, jobs: list[QueuedJob[BatchRow]]) -> None:
        sampler = Sampler([job.item.sampling for job in jobs], self._decoder.model.device)
        batch = [job.item.generation for job in jobs]
        with ExitStack() as prefill:

            def sample(ids: Any, logits: Any) -> Any:
                prefill.close()
                for row, (generation, _, forced) in enumerate(job.item for job in jobs):
                    if len(generation.sampled) < len(forced):
                        logits[row] = -torch.inf
                        logits[row, forced[len(generation.sampled)]] = 0
                return sampler(ids, logits)

            if len(batch[0].prompt.ids) > LONG_PROMPT:
                # Long prompts are read one batch at a time. Together they would leave other work almost no CPU.
                prefill.enter_context(self._long_prefill)
            if not all(job.cancelled() for job in jobs):
                self._decoder.run(batch, logits_processor=[sample], do_sample=False, repetition_penalty=1.0)
        for job in jobs:
            job.finish(None)


def _step(generation: Generation, text: str, tokens: list[int]) -> Step:
    ending = generation.ending if generation.done else None
    withheld = generation.sampled[generation.released :][:1] if ending == "content_filter" else []
    return Step(text, tokens, [track.reading() for track in generation.prompt.tracks], ending, withheld)


def _fits(rows: list[BatchRow]) -> bool:
    prompts = [row.generation.prompt for row in rows]
    padded = len(prompts) * max(len(prompt.ids) for prompt in prompts)
    return len(rows) <= BATCH_ROWS and padded <= BATCH_TOKENS and prompts[0].watches == prompts[-1].watches
