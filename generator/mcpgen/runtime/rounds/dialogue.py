"""One run of a call from the top: it gets the answers that are known, and stops at the first that is not."""

from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from typing import TypeVar

import msgspec
from msgspec import Struct

from ..declarations import Json, JsonObject
from ..errors import FORBIDDEN, MISSING_CAPABILITY, UNAVAILABLE, RpcError, ToolError
from ..vault import digest
from . import questions
from .journal import Journal, Step, caution, stage, within_step

T = TypeVar("T")

ANSWER_SECONDS = 900.0
_MOST_IDLE_ROUNDS = 3
_CONFIRM_ADVICE = " This call needs the user's confirmation; to run without, start the server with MCP_CONFIRM=off."


class Record(Struct, omit_defaults=True):
    """What one round hands to the next."""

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
        return caution(self.steps)


class InputRequired(BaseException):
    """Unwinds a call that has to ask. Not an Exception, so that a handler's `except Exception` lets it pass."""


class Dialogue:
    def __init__(self, record: Record, capabilities: JsonObject, responses: JsonObject) -> None:
        """Only those of `responses` count that answer `record.asked`."""
        self.record = record
        self.capabilities = capabilities
        self.journal = Journal(record.steps)
        self._responses = responses
        self._takes_unsolicited = False
        self._keys: Counter[str] = Counter()
        self._over = False
        self._unused = self._take(record.asked)
        record.asked, record.seconds = {}, ANSWER_SECONDS

    async def run(self, work: Callable[[], Awaitable[T]]) -> T | None:
        """The outcome of `work`, or None if it has questions, which are then in `record.asked`."""
        record = self.record
        try:
            before = self._progress()
            outcome = await self._attempt(work)
            if not record.asked:
                return outcome
            record.state = _carried(record.state)
            record.idle = record.idle + 1 if self._unused and self._progress() == before else 0
            if record.idle >= _MOST_IDLE_ROUNDS:
                raise ToolError("The handler's question changes each time that it runs, so no answer can count.")
            return None
        except (ToolError, RpcError) as error:
            raise cautioned(error, record) from None

    def take_unsolicited(self) -> None:
        """From here on, an answer counts even where no state shows that its question was put."""
        self._takes_unsolicited = True

    def can_ask(self, question: JsonObject) -> bool:
        return questions.missing_capability(question, self.capabilities) is None

    def ask(self, question: JsonObject, subject: Json = None) -> JsonObject:
        """The client's response. Raises InputRequired until there is one."""
        key = _key("ask", [question, subject])
        return self.ask_all({key: question})[key]

    def ask_all(self, wanted: Mapping[str, JsonObject]) -> dict[str, JsonObject]:
        """Puts the questions in one round, and gives the responses under the same keys."""
        numbered = {self._numbered(key): question for key, question in wanted.items()}
        if self._takes_unsolicited:
            self._take(numbered)
        return dict(zip(wanted, self._answers(numbered), strict=True))

    def confirm(self, message: str, subject: Json = None, seconds: float = ANSWER_SECONDS) -> bool:
        question = questions.form(questions.legible(message), {"confirm": {"type": "boolean", "title": "Go ahead"}})
        key = self._numbered(_key("confirm", [message, subject]))
        (response,) = self._answers({key: question}, seconds, _CONFIRM_ADVICE)
        content = questions.accepted(question, response)
        return content is not None and content["confirm"] is True

    async def _attempt(self, work: Callable[[], Awaitable[T]]) -> T | None:
        stage.set(0)
        try:
            return await work()
        except InputRequired:
            return None
        except ToolError:
            # A question stands even if the handler caught the interruption, and then failed for want of the answer.
            if self.record.asked:
                return None
            raise
        finally:
            try:
                await self.journal.settle(keep=bool(self.record.asked))
            finally:
                self._over = True

    def _progress(self) -> tuple[int, str]:
        return len(self.record.steps), digest(_carried(self.record.state))

    def _numbered(self, key: str) -> str:
        """A question that is put again needs an answer of its own."""
        self._keys[key] += 1
        return key if self._keys[key] == 1 else f"{key}-{self._keys[key]}"

    def _take(self, asked: Mapping[str, JsonObject]) -> set[str]:
        """Keep the responses that answer these questions, and give their keys."""
        known, responses = self.record.answers, self._responses
        keys = {key for key, q in asked.items() if key not in known and questions.answers(q, responses.get(key))}
        known |= {key: responses[key] for key in keys}
        return keys

    def _answers(
        self, wanted: Mapping[str, JsonObject], seconds: float = ANSWER_SECONDS, advice: str = ""
    ) -> list[JsonObject]:
        if self._over:
            # A branch that its handler left running, as gather does. The record is the next round's by now.
            raise InputRequired
        if within_step.get():
            raise RuntimeError("a function given to ctx.once cannot ask, since it does not run again for the answer")
        known = self.record.answers
        self._unused -= wanted.keys()
        if not (outstanding := {key: question for key, question in wanted.items() if key not in known}):
            stage.set(stage.get() + 1)
            return [known[key] for key in wanted]
        lacking: JsonObject = {}
        for question in outstanding.values():
            lacking |= questions.missing_capability(question, self.capabilities) or {}
        if lacking:
            message = f"The client did not declare {' or '.join(lacking)}, so it cannot be asked.{advice}"
            raise RpcError(MISSING_CAPABILITY, message, {"requiredCapabilities": lacking})
        self.record.seconds = min(self.record.seconds, seconds) if self.record.asked else seconds
        self.record.asked |= outstanding
        self.journal.close(InputRequired)
        raise InputRequired


def cautioned(error: ToolError | RpcError, record: Record) -> ToolError | RpcError:
    """The error, naming the writes that came before it."""
    if not (warning := record.caution):
        return error
    # Clients repeat a request by themselves after these two.
    if isinstance(error, RpcError) and error.code not in (FORBIDDEN, UNAVAILABLE):
        return RpcError(error.code, error.message + warning, error.data, error.headers)
    return ToolError(f"{error}{warning}")


def _key(label: str, subject: Json) -> str:
    """Names a question by what it is about, so that an answer never carries over to another."""
    return f"{label}-{digest(subject)[:32]}"


def _carried(state: JsonObject) -> JsonObject:
    """As the store would hand it back, so that a handler finds the same whichever way its client is asked."""
    try:
        return msgspec.json.decode(msgspec.json.encode(state), type=dict)
    except (TypeError, ValueError) as error:
        raise ToolError(f"The handler keeps something in ctx.state that is not JSON: {error}.") from None
