"""What running code knows of the request that it serves."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeAlias, TypeVar

from msgspec import Struct

from ..caller import Caller
from ..declarations import Json, JsonObject
from ..errors import FORBIDDEN, MISSING_CAPABILITY, UNAVAILABLE, RpcError, ToolError
from ..json_codec import decode_for_handler, encode
from ..masking import mask_value, request_secrets
from ..store.vault import compute_digest, digest
from ..upstream.messages import UpstreamRequest
from . import branches, questions
from .branches import Step, writes_warning
from .journal import Journal, Stopped

T = TypeVar("T")
log = logging.getLogger("mcp")

ANSWER_SECONDS = 900.0
_MOST_IDLE_ROUNDS = 3
_CONFIRM_ADVICE = " This call needs the user's confirmation; to run without, start the server with MCP_CONFIRM=off."

ProgressCallback: TypeAlias = Callable[[float, float | None, str | None], Awaitable[None]]
"""Takes progress, total and message."""


class Record(Struct, omit_defaults=True):
    """What one round hands to the next. The field names are part of the store's format."""

    answers: dict[str, JsonObject] = {}
    asked: dict[str, JsonObject] = {}
    """The questions that are out, by key."""
    seconds: float = ANSWER_SECONDS
    """How long they may wait."""
    steps: list[Step] = []
    state: JsonObject = {}
    idle: int = 0
    """Rounds in a row that had an answer and did nothing but ask something else."""

    @property
    def caution(self) -> str:
        return writes_warning(self.steps)


class InputRequired(BaseException):
    """Unwinds a call that has to ask. Not an Exception, so that a handler's `except Exception` lets it pass."""


class Dialogue:
    def __init__(self, record: Record, capabilities: JsonObject, responses: JsonObject) -> None:
        """Only those of `responses` count that answer `record.asked`."""
        self.record = record
        self.capabilities = capabilities
        self.journal = Journal(record.steps, record.state, record.answers)
        self._responses = responses
        self._takes_unsolicited = False
        self._over = False
        self._unused = self._take(record.asked)
        record.asked, record.seconds = {}, ANSWER_SECONDS

    async def run(self, work: Callable[[], Awaitable[T]]) -> T | None:
        """The outcome of `work`, or None if it has questions, which are then in `record.asked`."""
        record = self.record
        with naming_writes(record):
            before = self._progress()
            outcome = await self._attempt(work)
            if not record.asked:
                if record.caution:
                    # A result that cannot be sent must fail here, where the error can still name the writes.
                    encode(outcome)
                return outcome
            record.state = _carried(record.state)
            self.journal.suspend(len(encode([record.state, record.answers])))
            record.idle = record.idle + 1 if self._unused and self._progress() == before else 0
            if record.idle >= _MOST_IDLE_ROUNDS:
                raise ToolError("The handler's question changes each time that it runs, so no answer can count.")
            return None

    def take_unsolicited(self) -> None:
        """From here on, an answer counts even where no state shows that its question was put."""
        self._takes_unsolicited = True

    def can_ask(self, question: JsonObject) -> bool:
        return questions.missing_capability(question, self.capabilities) is None

    async def ask(self, question: JsonObject, subject: Json = None) -> JsonObject:
        """Return the client's response. Raises InputRequired until there is one."""
        (response,) = await self._answers("ask", {await _key("ask", [question, subject]): question})
        return response

    async def ask_all(self, wanted: Mapping[str, JsonObject]) -> dict[str, JsonObject]:
        """Ask the questions in one round, and return the responses under the same keys."""
        return dict(zip(wanted, await self._answers("inputs", wanted), strict=True)) if wanted else {}

    async def confirm(
        self, message: str, subject: Json = None, seconds: float = ANSWER_SECONDS, tool: str = ""
    ) -> bool:
        question = questions.confirmation(message)
        wanted = {await _key("confirm", [message, subject]): question}
        (response,) = await self._answers(f"confirm {tool}", wanted, seconds, _CONFIRM_ADVICE)
        return questions.confirmed(response)

    async def _attempt(self, work: Callable[[], Awaitable[T]]) -> T | None:
        journal, outcome = self.journal, None
        journal.tree.root.task = asyncio.current_task()
        token = branches.current.set(journal.tree.root)
        try:
            outcome = await work()
            if not self.record.asked:
                journal.check_end()
        except (InputRequired, Stopped):
            pass
        except ToolError:
            # A question stands even if the handler caught the interruption, and then failed for want of the answer.
            if not self.record.asked and not journal.error:
                raise
        finally:
            branches.current.reset(token)
            try:
                await journal.settle(keep=bool(self.record.asked or journal.error))
            finally:
                self._over = True
        if journal.error:
            raise ToolError(journal.error)
        return outcome

    def _progress(self) -> tuple[int, str]:
        return sum(step.writes for step in self.record.steps), digest(_carried(self.record.state))

    def _take(self, asked: Mapping[str, JsonObject]) -> set[str]:
        """Keep the responses that answer these questions, and give their keys."""
        known, responses = self.record.answers, self._responses
        keys = {key for key, q in asked.items() if key not in known and questions.is_answer(q, responses.get(key))}
        known |= {key: decode_for_handler(encode(responses[key])) for key in keys}
        return keys

    async def _answers(
        self, name: str, wanted: Mapping[str, JsonObject], seconds: float = ANSWER_SECONDS, advice: str = ""
    ) -> list[JsonObject]:
        if branches.within_step.get():
            raise RuntimeError("a function given to ctx.once cannot ask, since it does not run again for the answer")
        known = self.record.answers
        wanted = await self.journal.question(name, wanted, known)
        if self._over:
            # A branch that its handler left running, as gather does. The record is the next round's by now.
            raise InputRequired
        if self._takes_unsolicited and name in ("ask", "inputs"):
            self._take(wanted)
        self._unused -= wanted.keys()
        if not (outstanding := {key: question for key, question in wanted.items() if key not in known}):
            return [known[key] for key in wanted]
        lacking: JsonObject = {}
        for question in outstanding.values():
            lacking |= questions.missing_capability(question, self.capabilities) or {}
        if lacking:
            message = f"The client did not declare {' or '.join(lacking)}, so it cannot be asked.{advice}"
            raise RpcError(MISSING_CAPABILITY, message, {"requiredCapabilities": lacking})
        self.record.seconds = min(self.record.seconds, seconds) if self.record.asked else seconds
        self.record.asked |= mask_value(request_secrets.get()(), outstanding)
        self.journal.close(InputRequired)
        raise InputRequired


@contextmanager
def naming_writes(record: Record) -> Iterator[None]:
    """Add the record's writes to any error that the block raises, and mask what a handler may have put in it."""
    try:
        yield
    except (ToolError, RpcError) as error:
        raise _cautioned(error, record) from None
    except Exception:
        if not record.caution:
            raise
        log.exception("A call failed after a write")
        raise ToolError(f"The call failed in the server, whose log has the details.{record.caution}") from None


def _cautioned(error: ToolError | RpcError, record: Record) -> ToolError | RpcError:
    secrets, warning = request_secrets.get()(), record.caution
    original = error.data if isinstance(error, RpcError) else None
    message, data = mask_value(secrets, f"{error}{warning}"), mask_value(secrets, original)
    if (message, data) == (str(error), original):
        return error
    # Clients repeat a request by themselves after these two.
    if isinstance(error, RpcError) and not (warning and error.code in (FORBIDDEN, UNAVAILABLE)):
        return RpcError(error.code, message, data, error.headers)
    return ToolError(message)


async def _key(label: str, subject: Json) -> str:
    """Names a question by what it is about, so that an answer never carries over to another."""
    return f"{label}-{(await compute_digest(subject))[:32]}"


def _carried(state: JsonObject) -> JsonObject:
    """As the store would hand it back, so that a handler finds the same whichever way its client is asked."""
    try:
        return dict(decode_for_handler(encode(state)))
    except (TypeError, ValueError) as error:
        raise ToolError(f"The handler keeps something in ctx.state that is not JSON: {error}.") from None


class CallContext(Struct):
    caller: Caller
    dialogue: Dialogue
    report: ProgressCallback
    confirmed: bool = False
    """The user agreed to the call as a whole, so nothing that it does asks again."""
    keep_poll: Callable[[UpstreamRequest], Awaitable[None]] | None = None
    """In a task: takes the request that asks after a job, once the API has accepted that job."""
    poll: UpstreamRequest | None = None
    """What an earlier run of this task gave to `keep_poll`."""
