"""The one rule by which secrets are kept out of whatever is passed around.

A secret is known by its place, such as a URL's password; by its name, such as `api_key`; or by its
shape, such as a GitHub token's. One that is known by name is also masked where it stands bare.
"""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any, Self, TypeVar, cast

from msgspec import structs

from forktune.core.compound import Compound, all_as_given, as_given
from forktune.core.events import Checkpoint, Failure
from forktune.core.records import TrialView
from forktune.core.result import FrozenTrial, freeze
from forktune.core.space import Categorical, Space
from forktune.core.view import StudyView

T = TypeVar("T")

MASK = "***"
_SHORTEST = 6
_MOST_KNOWN = 200
# Such a secret, as in POSTGRES_PASSWORD=postgres, is masked only beside its name.
_MAY_BE_PROSE = re.compile(r".{,5}|[a-z]{,11}")

# The end of a name, in lower case and without its separators. A doubtful one also has innocent
# uses, as in sort_key, so its value must look random too.
_NAME = re.compile(
    r"""(?:(?P<password>pass(?:word|wd|phrase))
    |(?P<credential>secret|token|signature|credentials?|authorization|cookie|pwd
        |(?:api|access|secret|private|account|auth|license|subscription|signing|encryption)key)
    |(?P<doubtful>key|keyid|sig|auth|pass|sas))(?:value|str|\d+)?$""",
    re.VERBOSE,
)
_OF_A_TOKENIZER = re.compile(r"(?:[be]os|pad|unk|sep|cls|mask|start|end|stop|special|per)token$")
# A switch, a number, or a token such as <eos>.
_NO_SECRET = re.compile(
    r"(?:true|false|none|null|[-+]?\d{0,9}\.?\d*e-?\d+|[-+]?\d{1,9}(?:\.\d*)?|<.*>|\[[a-z]+\])(?:$|[,;)])",
    re.I,
)
_RANDOM = re.compile(r"(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{10}|[a-z\d+/]{24}", re.IGNORECASE)

_HINT = re.compile(r"pass|pwd|secret|token|sig|cred|auth|cookie|key|sas")
# A name, and in a lookahead what follows it, since that may hold other names.
_NAMED = re.compile(
    r"""(?<![\w-])(?P<name>(?:(?:api|access|secret|private)[ ])?[\w-]{1,80})(?=
    (?P<sign>\\?["']?\]?[ ]{0,4}(?:=(?!=)|:(?!//)|%3D)[ ]{0,4}|["'],[ ]?(?=["'])|[ ](?:is[ ])?)
    (?:b?(?P<quote>\\?["'])(?P<quoted>.{0,4000}?)(?:(?<!\\)(?P=quote)|$)|(?P<bare>\S{1,4000})))""",
    re.IGNORECASE | re.VERBOSE | re.MULTILINE,
)
# In each, the first group is the secret.
_BY_PLACE_OR_SHAPE = [
    re.compile(pattern)
    for pattern in (
        # Up to the last @, since people leave @ and / in passwords. pathlib turns :// into :/.
        r""":/{1,2}[^:/@\s]{0,200}:(?!\d{1,5}[/\s])([^\s]{1,500}|[^\n@"']{1,64})@""",
        r"https?://([^:/@\s]{16,})(?::[^/@\s]*)?@",
        r":(?<=\w:)([^\s@/:]{1,200})@(?:tcp\(|[\w-]+\.\w)",
        r" (?:-u|--user)[ =]['\"]?[^\s:]{1,200}:([^\s'\"]+)",
        r"(?:earer|EARER)(?: |%20)+([\w.~+/=%-]{6,})",
        r"Basic ((?=\w*[\d+/=])[\w+/=]{8,})",
        r"(?:uthorization|ookie)\\?[\"']?: *(?![ \\\"'])([^\n\"']+)",
        r"PRIVATE KEY-----(?!\s*$)([\s\S]+?)(?:-----END|$)",
        r"(?:hooks\.slack\.com/services|discord\.com/api/webhooks)/([\w/-]+)",
        r"(?<![\w-])((?:hf_|sk-|[sr]k_live_|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|wandb_v1_|pypi-|dapi"
        r"|AIza|ya29\.)(?=[\w-]{0,99}[A-Za-z\d]{16})[\w.-]*\w|A[KS]IA[A-Z\d]{16}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)",
    )
]


class Mask:
    """Masks text and plain data. It learns secrets from the environment, and from `named`."""

    def __init__(self, *named: Mapping[str, Any]) -> None:
        of_the_shell = (text for text in _named_secrets(os.environ) if not text.startswith("/"))
        found = dict.fromkeys([*of_the_shell, *_named_secrets(named)])
        self._known = [text for text in found if not _MAY_BE_PROSE.fullmatch(text)][:_MOST_KNOWN]
        self._text, self._space = cache(self._masked_text), cache(self._masked_space)

    @classmethod
    def of(cls, view: StudyView) -> Self:
        return cls(
            *(named for trial in view.trials for named in (all_as_given(trial.params), trial.attrs))
        )

    def __call__(self, value: T, name: str = "") -> T:
        """Return a copy of `value`, which is called `name`, with `MASK` for each secret."""
        masked: Any = value
        if isinstance(value, str):
            masked = MASK if _is_secret(name, value) else self._text(value)
        elif isinstance(value, Compound):
            masked = Compound(repr(self(as_given(value), name)))
        elif isinstance(value, dict):
            masked = {
                self(key): self(each, key if _kind(key) else name) for key, each in value.items()
            }
        elif isinstance(value, list | tuple):
            masked = type(value)(self(each, label or name) for label, each in _labelled(value))
        return cast(T, masked)

    def frozen(
        self, view: StudyView, number: int, locate: Callable[[Checkpoint], str]
    ) -> FrozenTrial:
        return freeze(view, self.trial(view.trials[number]), lambda each: self(locate(each)))

    def view(self, view: StudyView) -> StudyView:
        """Return the study with its trials masked, so that nothing drawn from it holds a secret."""
        trials = list(map(self.trial, view.trials))
        if all(masked is trial for masked, trial in zip(trials, view.trials, strict=True)):
            return view
        # Its indexes stay its own, as a scheduler may be reading the original's.
        copy = StudyView()
        vars(copy).update({key: each for key, each in vars(view).items() if key[0] != "_"})
        copy.trials = trials
        copy.by_state = {
            state: {n: trials[n] for n in held} for state, held in view.by_state.items()
        }
        return copy

    def trial(self, trial: TrialView) -> TrialView:
        own = {name: getattr(trial, name) for name in ("params", "attrs", "reason", "discards")}
        masked = {name: self(each) for name, each in own.items()}
        spaces = {name: self._space(name, each) for name, each in trial.spaces.items()}
        failure = trial.failure and Failure(**self(structs.asdict(trial.failure)))
        if (masked, spaces, failure) == (own, trial.spaces, trial.failure):
            return trial
        origin = trial.origin and structs.replace(
            trial.origin, mutation=self(trial.origin.mutation)
        )
        return replace(trial, origin=origin, failure=failure, spaces=spaces, **masked)

    def _masked_space(self, name: str, space: Space) -> Space:
        if not isinstance(space, Categorical):
            return space
        masked = {(type(each), each): each for each in (self(old, name) for old in space.choices)}
        is_same = tuple(masked.values()) == space.choices
        return space if is_same else Categorical(tuple(masked.values()))

    def _masked_text(self, text: str) -> str:
        spans = [found.span(1) for rule in _BY_PLACE_OR_SHAPE for found in rule.finditer(text)]
        spans += _named_spans(text) if _HINT.search(text.lower()) else ()
        for secret in filter(text.__contains__, self._known):
            spans += (found.span() for found in re.finditer(re.escape(secret), text))
        parts, done = list[str](), 0
        for start, end in sorted(spans):
            parts += [text[done:start], MASK] if start > done or not parts else []
            done = max(done, end)
        return "".join(parts) + text[done:]


@lru_cache(maxsize=4096)
def _kind(name: object) -> str | None:
    """Return the kind of secret that the name suggests, which is a group of `_NAME`."""
    plain = re.sub(r"[\W_]", "", str(name).lower())
    found = _NAME.search(plain)
    return found.lastgroup if found and not _OF_A_TOKENIZER.search(plain) else None


def _is_secret(name: str, value: str, *, surely: bool = False) -> bool:
    if (kind := _kind(name)) == "password":
        return value not in ("", "None", "True", "False")
    if not kind or len(value) < _SHORTEST or _NO_SECRET.match(value):
        return False
    return bool(surely or kind == "credential" or name.isupper() or _RANDOM.search(value[:99]))


def _named_spans(text: str) -> Iterator[tuple[int, int]]:
    for found in (each for each in _NAMED.finditer(text) if _kind(each["name"])):
        name, part = found["name"], "quoted" if found["quote"] else "bare"
        in_query = found.start() > 0 and text[found.start() - 1] in "?&"
        value = found[part].partition("&")[0] if in_query else found[part]
        value = value if found["quote"] else value.rstrip(",;.)]}'\"")
        # With no sign between them, as in "the token expired", the two may just be prose.
        is_given = name.startswith("-") or re.search("[=:%]", found["sign"])
        if _is_secret(name, value, surely=in_query) and (is_given or _RANDOM.match(value)):
            yield found.start(part), found.start(part) + len(value)


def _named_secrets(value: object, name: str = "") -> Iterator[str]:
    if isinstance(value, str) and _is_secret(name, value):
        yield value
    elif isinstance(value, Mapping):
        for key, each in value.items():
            yield from _named_secrets(each, key if _kind(key) else name)
    elif isinstance(value, list | tuple):
        yield from (
            text for label, each in _labelled(value) for text in _named_secrets(each, label or name)
        )


def _labelled(items: list[Any] | tuple[Any, ...]) -> Iterator[tuple[str, Any]]:
    """Name each by the flag before it, as in a command, or by the first of a pair."""
    for before, each in zip(["", *items], items, strict=False):
        is_name = isinstance(before, str) and (before.startswith("-") or len(items) == 2)
        yield before if is_name else "", each
