"""Errors that are meant for a person. Each message names the place and the fix."""

FieldPath = tuple[str | int, ...]


class AliquotError(Exception):
    pass


class BadInputError(AliquotError):
    pass


class UnavailableError(AliquotError):
    """There is no way to run: no driver, no cluster, no permission."""


class FormatError(AliquotError):
    """Stored data is damaged, or of a version that this release does not know."""


class FieldError(BadInputError):
    """One field of a document is wrong. Whoever read the document can turn `path` into a line."""

    def __init__(self, path: FieldPath, problem: str) -> None:
        super().__init__(f"{dotted(path)}: {problem}" if path else problem)
        self.path = path
        self.problem = problem

    def under(self, prefix: FieldPath) -> "FieldError":
        return type(self)((*prefix, *self.path), self.problem)


class RefusedError(FieldError):
    """A well-formed manifest asks for something that cannot or may not be given."""


def dotted(path: FieldPath) -> str:
    steps = (
        f".{step}" if isinstance(step, str) and step.isidentifier() else f"[{step}]"
        for step in path
    )
    return "".join(steps).removeprefix(".")
