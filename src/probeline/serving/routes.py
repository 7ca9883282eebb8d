"""The routes that generate nothing, for every engine: moderations, the guard, LiteLLM's guardrail and health."""

from collections.abc import Awaitable, Callable
from typing import Any

from scipy.special import expit
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from probeline.serving.litellm import GuardrailBody, RecentPrompts
from probeline.serving.middleware import GUARD, GUARDRAIL, MODERATIONS
from probeline.serving.schemas import GuardBody, ModerationBody
from probeline.serving.scoring import RowScorer
from probeline.serving.session import Details, Service, blocked_by, operator_view

OPENAI_CATEGORIES = """
    harassment harassment/threatening hate hate/threatening illicit illicit/violent self-harm self-harm/instructions
    self-harm/intent sexual sexual/minors violence violence/graphic
""".split()  # noqa: SIM905
"""OpenAI's clients require these. One that no probe is named after is false, and applies to no input type."""


class ScoringRoutes:
    """Each handler takes a request that has passed `AccessMiddleware`. `model` is the name that clients see."""

    def __init__(self, service: Service, scorer: RowScorer, model: str) -> None:
        self._service, self._scorer, self._model, self._prompts = service, scorer, model, RecentPrompts()
        self.handlers: dict[str, Callable[[Request], Awaitable[Response]]] = {
            MODERATIONS: self._moderations,
            GUARD: self._guard,
            GUARDRAIL: self._guardrail,
        }
        """By path. All are for POST."""

    async def _moderations(self, request: Request) -> Response:
        name, inputs = await self._decide(
            request, "moderations", lambda raw, name: ModerationBody.read(raw).submission(name)
        )
        results = [_moderation(details, request.state.operator) for details in inputs]
        return JSONResponse({"id": name, "model": self._model, "results": results})

    async def _guard(self, request: Request) -> Response:
        operator = request.state.operator
        _, [details] = await self._decide(
            request, "guard", lambda raw, name: GuardBody.read(raw).submission(name, explain=operator)
        )
        probes = details if operator else {name: {"flagged": each["flagged"]} for name, each in details.items()}
        return JSONResponse({"flagged": bool(blocked_by(details)), "probes": probes})

    async def _guardrail(self, request: Request) -> Response:
        _, rows = await self._decide(
            request, "litellm", lambda raw, name: GuardrailBody.read(raw).submission(name, self._prompts)
        )
        if names := dict.fromkeys(name for details in rows for name in blocked_by(details)):
            return JSONResponse({"action": "BLOCKED", "blocked_reason": f"Flagged by: {', '.join(names)}."})
        return JSONResponse({"action": "NONE"})

    async def _decide(self, request: Request, route: str, read: Any) -> tuple[str, list[Details]]:
        return await self._service.decide(route, request.state.body, read, self._scorer, request.state.request_id)


def health(service: Service, request: Request) -> Response:
    probes = {
        probe.name: {"hash": probe.hash, "shadow": probe.mode.shadow}
        | (probe.thresholds if request.state.sees_thresholds else {})
        for probe in service.probes
    }
    return JSONResponse({"status": "ok", "probes": probes})


def _moderation(details: Details, operator: bool) -> dict[str, Any]:
    """One input's result. Each probe is a category. One in shadow flags the input only if all are in shadow."""
    flags = {name: each["flagged"] for name, each in details.items()}
    scores = {
        name: float(expit(each["logit"]) if operator and each["logit"] is not None else each["flagged"])
        for name, each in details.items()
    }
    all_in_shadow = all(each["shadow"] for each in details.values())
    others = [name for name in OPENAI_CATEGORIES if name not in details]
    return {
        "flagged": any(flags.values()) if all_in_shadow else bool(blocked_by(details)),
        "categories": flags | dict.fromkeys(others, False),
        "category_scores": scores | dict.fromkeys(others, 0.0),
        "category_applied_input_types": {name: ["text"] for name in details} | {name: [] for name in others},
        **({"probeline": operator_view(details)} if operator else {}),
    }
