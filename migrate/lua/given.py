"""What the user tells the Lua: the author's globals, environment and command line."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from migrate.errors import MigrateError

_NAME = re.compile(r"[A-Za-z_]\w*(\.\w+)*", re.ASCII)


@dataclass(frozen=True)
class Given:
    # By dotted name, such as `opt.depth`. None is nil.
    settings: Mapping[str, object] = field(default_factory=dict)
    environment: Mapping[str, str] = field(default_factory=dict)
    # What follows a script's name.
    arguments: Sequence[str] = ()
    # Where a script's flat vector is in the file of its weights.
    weights_key: str | None = None

    def __post_init__(self) -> None:
        for name in self.settings:
            if not _NAME.fullmatch(name):
                raise MigrateError(f"{name!r} is no name of a global. Write it like opt.depth.")

    @staticmethod
    def of(
        settings: Mapping[str, object] | None,
        environment: Mapping[str, object] | None,
        weights_key: str | None = None,
    ) -> "Given":
        """From the arguments of a Python call. A dict of settings counts field by field."""
        texts = {name: str(value) for name, value in (environment or {}).items()}
        return Given(_flattened(settings or {}, ""), texts, weights_key=weights_key)


def _flattened(settings: Mapping[str, object], prefix: str) -> dict[str, object]:
    found: dict[str, object] = {}
    for name, value in settings.items():
        if isinstance(value, Mapping) and value and all(isinstance(key, str) for key in value):
            found |= _flattened(value, f"{prefix}{name}.")
        else:
            found[prefix + name] = value
    return found


def typed_value(text: str) -> object:
    """A number, a truth, nil, a list in braces or brackets, or else the text, without quotes."""
    if text == "nil":
        return None
    if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text):
        return float(text)
    if text in ("true", "false", "True", "False"):
        return text.lower() == "true"
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        return text[1:-1]
    if text[:1] not in ("{", "["):
        return text
    try:
        return json.loads(text.translate(str.maketrans("{}'", '[]"')))
    except ValueError:
        raise MigrateError(
            f"{text!r} is no list. Write it like {{1, 2}}, and set a table's fields one by one."
        ) from None
