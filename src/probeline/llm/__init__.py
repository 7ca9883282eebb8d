"""The one LLM client: an OpenAI-compatible endpoint that the user names, or a local transformers model."""

from probeline.llm.client import Client
from probeline.llm.exchange import Failure, Reply, Request, Token, Usage, stop_at_outage
from probeline.llm.settings import LLM

__all__ = ["LLM", "Client", "Failure", "Reply", "Request", "Token", "Usage", "stop_at_outage"]
