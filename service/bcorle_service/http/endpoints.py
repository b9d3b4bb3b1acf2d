"""The endpoints that queue work: decisions and outcomes.

They bypass FastAPI, whose routing and dependency injection cost more than a decision.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from msgspec.json import Encoder
from pydantic import TypeAdapter

from bcorle_core import schemas
from bcorle_core.errors import BcorleError, InputError, Unavailable
from bcorle_service.campaigns.formatting import Decision
from bcorle_service.campaigns.outcomes import Outcome
from bcorle_service.campaigns.runtime import CampaignRuntime
from bcorle_service.http.errors import JSON_CONTENT_TYPE, RawResponse, create_error_response
from bcorle_service.http.parsing import get_parser, validate_body

MAX_BODY_BYTES = 2**20
MAX_BATCH_BODY_BYTES = 64 * 2**20
MAX_IDEMPOTENCY_KEY_BYTES = 255
_JSON_HEADERS = [JSON_CONTENT_TYPE]
_OUTCOMES_MODEL = TypeAdapter(schemas.Outcomes)
_encode_json = Encoder().encode

type Respond = Callable[[RawResponse], None]


def _submit_visits(
    runtime: CampaignRuntime, body: bytes, idempotency_key: bytes | None, respond: Respond, is_batch: bool = False
) -> None:
    def on_result(result: list[Decision] | Unavailable) -> None:
        if isinstance(result, Unavailable):
            respond(create_error_response(result, runtime.campaign.name))
        else:
            respond((200, _JSON_HEADERS, _encode_json({"decisions": result} if is_batch else result[0])))

    if idempotency_key is not None and not 0 < len(idempotency_key) <= MAX_IDEMPOTENCY_KEY_BYTES:
        raise InputError(f"Idempotency-Key: it must have 1 to {MAX_IDEMPOTENCY_KEY_BYTES} bytes.")
    runtime.batcher.check_capacity()
    loaded_policy = runtime.campaign.loaded_policy
    parser = get_parser(loaded_policy)
    visits = parser.parse_batch(body, idempotency_key) if is_batch else parser.parse_single(body, idempotency_key)
    runtime.batcher.submit_visits(loaded_policy, visits, len(body), on_result)


def _submit_batch(runtime: CampaignRuntime, body: bytes, idempotency_key: bytes | None, respond: Respond) -> None:
    _submit_visits(runtime, body, idempotency_key, respond, is_batch=True)


def _submit_outcomes(runtime: CampaignRuntime, body: bytes, _: bytes | None, respond: Respond) -> None:
    """An `event_id` makes each event idempotent, so the header is ignored."""

    def on_result(statuses: list[str] | Unavailable) -> None:
        if isinstance(statuses, Unavailable):
            return respond(create_error_response(statuses, runtime.campaign.name))
        rejected = [
            {"event_id": outcome.event_id, "reason": status}
            for outcome, status in zip(outcomes, statuses, strict=True)
            if status not in ("accepted", "repeated")
        ]
        receipt = {"accepted": statuses.count("accepted"), "repeated": statuses.count("repeated"), "rejected": rejected}
        respond((200, _JSON_HEADERS, _encode_json(receipt)))

    outcomes = [Outcome(**event) for event in validate_body(_OUTCOMES_MODEL, body)["outcomes"]]
    runtime.submit_outcomes(outcomes, len(body), on_result)


class Endpoint(NamedTuple):
    submit: Callable[[CampaignRuntime, bytes, bytes | None, Respond], None]
    max_body_bytes: int

    def submit_request(
        self, runtime: CampaignRuntime, body: bytes, idempotency_key: bytes | None, respond: Respond
    ) -> None:
        """Parses and enqueues a request. `respond` is called exactly once, possibly before this returns."""
        try:
            self.submit(runtime, body, idempotency_key, respond)
        except BcorleError as error:
            respond(create_error_response(error, runtime.campaign.name))


_ENDPOINTS = {
    "decisions": Endpoint(_submit_visits, MAX_BODY_BYTES),
    "decisions/batch": Endpoint(_submit_batch, MAX_BATCH_BODY_BYTES),
    "outcomes": Endpoint(_submit_outcomes, 4 * MAX_BODY_BYTES),
}
_PATH_PATTERN = re.compile(rf"/v1(?:/campaigns/([^/]+))?/({'|'.join(_ENDPOINTS)})")


def match_endpoint(path: str) -> tuple[Endpoint, str | None] | None:
    """The endpoint of a POST to the decoded `path`, and the name of the campaign if the path has one."""
    return (_ENDPOINTS[match[2]], match[1]) if (match := _PATH_PATTERN.fullmatch(path)) else None
