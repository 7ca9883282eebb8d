"""A transformers model that runs in this process, one request at a time."""

import inspect
import threading
from pathlib import Path
from typing import Any

import torch
from jinja2 import TemplateError
from transformers import AutoModelForCausalLM, AutoTokenizer

from probeline._util.errors import ProbelineError
from probeline._util.hardware import fast_dtype, pick_device
from probeline.activations.model.sampling import Sampler, Sampling, end_tokens
from probeline.llm.types import LLMReply, LLMRequest, ReplyToken

TOP_TOKENS = 20
ROOM_TO_ANSWER = 32


class LocalBackend:
    def __init__(self, name: str) -> None:
        device = pick_device()
        try:
            self._tokenizer: Any = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            if not self._tokenizer.chat_template:
                raise ValueError("it has no chat template.")
            self._model: Any = AutoModelForCausalLM.from_pretrained(
                name, dtype=fast_dtype(device), device_map=device, trust_remote_code=False
            )
        except (OSError, ValueError) as error:
            raise ProbelineError(
                f"Cannot run {name!r} here: {str(error).strip().splitlines()[0]} Name a chat model, or add --endpoint."
            ) from error
        config = self._model.config
        self._context = getattr(config.get_text_config(), "max_position_embeddings", None) or 2048
        self._ends = end_tokens(self._model, self._tokenizer)
        # transformers is renaming this, and a forward pass takes unknown keywords without complaint.
        self._cache = "cache" if "cache" in inspect.signature(self._model.forward).parameters else "past_key_values"
        self._lock = threading.Lock()
        found = sorted(Path(name).iterdir()) if Path(name).is_dir() else []
        stamps = [(path.name, path.stat().st_size, path.stat().st_ctime_ns) for path in found]
        self.identity = f"{name} {getattr(config, '_commit_hash', None)} {stamps} {self._model.dtype}"

    def complete(self, request: LLMRequest) -> LLMReply:
        with self._lock:
            try:
                text = self._tokenizer.apply_chat_template(
                    request.turns_with_schema, add_generation_prompt=True, tokenize=False
                )
            except TemplateError as error:
                return LLMReply(failure="error", detail=f"the chat template says: {error}")
            ids = self._tokenizer.encode(text, add_special_tokens=False, verbose=False)
            if len(ids) + min(request.max_tokens, ROOM_TO_ANSWER) > self._context:
                return LLMReply(failure="too long")
            return self._generate(ids, request)

    @torch.no_grad()
    def _generate(self, prompt: list[int], request: LLMRequest) -> LLMReply:
        """`generate` would draw from the global random state, and apply the model's own sampling defaults."""
        sampler = Sampler([Sampling(request.seed, request.temperature)])
        decode, written, tokens = self._tokenizer.decode, [], []
        ids, past, ended = prompt, None, False
        for _ in range(min(request.max_tokens, self._context - len(prompt))):
            inputs = torch.tensor([ids], device=self._model.device)
            output = self._model(inputs, use_cache=True, logits_to_keep=1, **{self._cache: past})
            scores, past = output.logits[0, -1].float().log_softmax(0).cpu(), getattr(output, self._cache)
            if scores.isnan().any():
                return LLMReply(failure="error", detail="the model's output is not finite")
            ids = [int(sampler(None, scores[None]).argmax())]
            if ended := ids[0] in self._ends:
                break
            written += ids
            if request.logprobs:
                values, best = scores.topk(TOP_TOKENS)
                top = {decode([i]): value for i, value in zip(best.tolist()[::-1], values.tolist()[::-1], strict=True)}
                tokens.append(ReplyToken(decode(ids), top))
        return LLMReply(decode(written), None if ended else "cut off", "", tuple(tokens), len(prompt), len(written))
