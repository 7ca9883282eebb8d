"""Generating the replies of concurrent requests, each with its own sampling."""

import asyncio
import secrets
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import TopPLogitsWarper

from probeline.monitor import Monitor
from probeline.monitor.chat import Chat
from probeline.serving.lanes import Job, Lanes

LANES, LINGER = 8, 0.02
"""A batch cannot be joined once it runs, so several run side by side."""
BATCH_ROWS, BATCH_TOKENS = 16, 8192
COLDEST = 1e-4


@dataclass(frozen=True)
class Order:
    chat: Chat
    temperature: float
    top_p: float
    seed: int | None


class Generator:
    def __init__(self, monitor: Monitor) -> None:
        self.monitor = monitor
        self._lanes = Lanes(self._work, _fit, LANES, LINGER)

    async def releases(self, order: Order) -> AsyncGenerator[str, None]:
        """What the monitor lets go of, from the moment the prompt is scored. Closing this ends the chat."""
        chat, loop = order.chat, asyncio.get_running_loop()
        heard: asyncio.Queue[tuple[str, bool] | None] = asyncio.Queue()
        chat.listener = lambda piece: _tell(loop, heard, (piece, chat.done))
        job, done = self._lanes.submit(order), False
        job.add_done_callback(lambda _: _tell(loop, heard, None))
        try:
            while not done:
                if (release := await heard.get()) is None:
                    raise job.exception() or RuntimeError("Generation ended before the reply did.")
                chat.check()
                piece, done = release
                yield piece
        finally:
            chat.cancelled = True
            job.cancel()

    def close(self) -> None:
        self._lanes.close()

    def _work(self, jobs: list[Job[Order]]) -> None:
        orders = [job.item for job in jobs]
        seeds = [secrets.randbits(63) if order.seed is None else order.seed % 2**63 for order in orders]
        streams = [torch.Generator(self.monitor.model.device).manual_seed(seed) for seed in seeds]
        self.monitor.run(
            [order.chat for order in orders],
            logits_processor=[partial(_perturbed, orders, streams)],
            do_sample=False,
            repetition_penalty=1.0,
        )
        for job in jobs:
            job.settle(None)


def _perturbed(orders: list[Order], streams: list[torch.Generator], ids: Any, scores: Any) -> Tensor:
    """With Gumbel noise added, the highest score is a sample, so greedy search serves every row."""
    for row, (order, stream) in enumerate(zip(orders, streams, strict=True)):
        if order.temperature >= COLDEST and not order.chat.done:
            own = scores[row : row + 1] / order.temperature
            if order.top_p < 1:
                own = TopPLogitsWarper(order.top_p)(ids, own)
            noise = torch.rand(own.shape, generator=stream, device=own.device).log_().neg_().log_()
            scores[row] = (own - noise)[0]
    return scores


def _fit(orders: list[Order]) -> bool:
    return len(orders) <= BATCH_ROWS and len(orders) * max(len(order.chat.prompt) for order in orders) <= BATCH_TOKENS


def _tell(loop: asyncio.AbstractEventLoop, queue: asyncio.Queue[Any], news: Any) -> None:
    loop.call_soon_threadsafe(queue.put_nowait, news)
