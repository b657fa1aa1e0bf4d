"""What the Lua was told for lack of a better answer. The user learns all of it."""

import warnings

from migrate.errors import MigrateWarning

# A sentence for each kind, in which the subjects go.
_SENTENCES = {
    "global": "The Lua's globals were taken thus: {}.",
    "environment": "The Lua got nil for these variables of the environment: {}. Give any that the "
    "author set with --env NAME=VALUE.",
    "lacked": "The Lua got nil for these settings: {}. Give any that the author set with "
    "--set NAME=VALUE.",
    "unset": "The Lua got nil for these globals, which nothing had set: {}. Give any that the "
    "author set with --set NAME=VALUE.",
    "absent file": "The Lua looked for these files, and they do not exist: {}.",
    "redefined": "These functions are used as their own files define them, though others replace "
    "them: {}.",
    "listing": "The Lua listed these folders, which have as many entries here: {}.",
    "machine": "The Lua asked about the machine, and was told that it has {}.",
    "gpu draw": "The Lua drew numbers on a seeded GPU at {}, and they are not that GPU's. Unless "
    "weights replace them, take them from a saved model.",
    "absent package": "The Lua asked whether these packages are installed, and they are not: {}.",
}
_MOST_SUBJECTS = 60


def unset_advice(name: str) -> str:
    if "." in name:
        return f"Neither the sandbox nor a --lua folder defines {name}"
    return f"No Lua file defines {name}. Give it with --set, unless it is C or CUDA code"


class Remarks:
    def __init__(self) -> None:
        self._subjects: dict[str, dict[str, None]] = {}
        # Set once the notes have been shown, so that later ones are warnings about this file.
        self.warn_about: str | None = None

    def add(self, kind: str, subject: str) -> None:
        known = self._subjects.setdefault(kind, {})
        if subject not in known and kind in _SENTENCES and self.warn_about is not None:
            text = _SENTENCES[kind].format(subject)
            warnings.warn(f"{self.warn_about}: {text}", MigrateWarning, stacklevel=2)
        known[subject] = None

    def forget(self, kind: str | None = None) -> None:
        """Drop those of one kind, or all."""
        self._subjects = {x: one for x, one in self._subjects.items() if kind not in (None, x)}

    def subjects(self, kind: str) -> list[str]:
        return list(self._subjects.get(kind, ()))

    def open_orders(self) -> list[str]:
        """The places at which the Lua has walked a table's names, whose order is not known."""
        return self.subjects("order")

    def notes(self) -> list[str]:
        found = []
        for kind, sentence in _SENTENCES.items():
            if subjects := self.subjects(kind):
                more = ["and more"] if subjects[_MOST_SUBJECTS:] else []
                found.append(sentence.format(", ".join(subjects[:_MOST_SUBJECTS] + more)))
        return found
