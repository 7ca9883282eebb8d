"""POST /v1/moderations"""

import asyncio
import uuid
from dataclasses import dataclass
from typing import Any

from scipy.special import expit
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from probeline._util.errors import ProbelineError
from probeline.data import Role, Row
from probeline.data.formats import read_messages
from probeline.serving.bodies import ModerationBody
from probeline.serving.ledger import Ledger
from probeline.serving.moderator import Moderator
from probeline.serving.referee import Referee
from probeline.serving.refusals import Refusal


@dataclass(frozen=True)
class Moderations:
    model: str
    category: str
    roles: tuple[Role, ...] | None
    moderator: Moderator
    referee: Referee
    ledger: Ledger

    async def respond(self, request: Request) -> Response:
        if self.roles and "user" not in self.roles:
            raise Refusal(400, f"An input is a user's message, and this probe reads only {', '.join(self.roles)}.")
        name, rows = f"modr-{uuid.uuid4().hex}", []
        for at, content in enumerate(ModerationBody.read(request.state.body).contents):
            try:
                rows.append(Row(f"{name}-{at}", read_messages([{"role": "user", "content": content}])))
            except ProbelineError as error:
                raise Refusal(400, f"Input {at}: {error}.") from error
        tasks = [asyncio.create_task(self._result(row, request.state.operator)) for row in rows]
        try:
            return JSONResponse({"id": name, "model": self.model, "results": await asyncio.gather(*tasks)})
        finally:
            for task in tasks:
                task.cancel()

    async def _result(self, row: Row, operator: bool) -> dict[str, Any]:
        logit = await self.moderator.logit(row)
        decision = await self.referee.decide(logit, row.messages)
        details = self.ledger.record("moderations", str(row.id), logit, decision, row.messages)
        return {
            "flagged": decision.flagged,
            "categories": {self.category: decision.flagged},
            "category_scores": {self.category: float(expit(logit) if operator else decision.flagged)},
            "category_applied_input_types": {self.category: ["text"]},
            **({"probeline": details} if operator else {}),
        }
