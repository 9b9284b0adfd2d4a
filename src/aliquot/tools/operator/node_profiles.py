"""A node's profile label, and the record beside it from which a change is undone."""

from typing import NamedTuple

from msgspec import structs

from aliquot.model.codec import Value, decode, encode
from aliquot.model.errors import FormatError
from aliquot.model.names import PREFIX
from aliquot.model.sharing import PROFILE_LABEL
from aliquot.tools.operator.edits import Edit, annotation, label
from aliquot.tools.operator.nodes import Node
from aliquot.tools.operator.profiles import is_ours

RECORD = PREFIX + "sharing"


class Earlier(Value, frozen=True, kw_only=True):
    """An empty name stands for no label."""

    original: str  # the last profile that was not ours
    fallback: str | None = None  # the one before a change that has yet to succeed


class Profiled(NamedTuple):
    profile: str
    earlier: Earlier | None = None

    @classmethod
    def of(cls, node: Node) -> "Profiled":
        text = node.annotations.get(RECORD)
        try:
            return cls(node.labels.get(PROFILE_LABEL, ""), decode(text, Earlier) if text else None)
        except FormatError as error:
            raise FormatError(
                f"node {node.name}: annotation {RECORD}: {error}; remove the annotation, and set "
                f"the label {PROFILE_LABEL} yourself if the node had one before"
            ) from error

    def trying(self, profile: str) -> "Profiled":
        if profile == self.profile:
            return self
        if not is_ours(self.profile):
            return Profiled(profile, Earlier(original=self.profile, fallback=self.profile))
        earlier = self.earlier or Earlier(original="")
        if earlier.fallback is None:
            earlier = structs.replace(earlier, fallback=self.profile)
        return Profiled(profile, earlier)

    def settled(self) -> "Profiled":
        if self.earlier and is_ours(self.profile):
            return Profiled(self.profile, Earlier(original=self.earlier.original))
        return Profiled(self.profile)

    def fallen_back(self) -> "Profiled":
        if self.earlier and self.earlier.fallback is not None:
            return self._replace(profile=self.earlier.fallback).settled()
        return self

    def restored(self) -> "Profiled":
        """A label that somebody has set since is theirs."""
        if not is_ours(self.profile):
            return Profiled(self.profile)
        return Profiled(self.earlier.original if self.earlier else "")

    @property
    def needs(self) -> set[str]:
        return {self.profile, self.earlier.fallback or ""} if self.earlier else {self.profile}

    def written_to(self, node: Node) -> Edit:
        record = encode(self.earlier) if self.earlier else None
        return node.edit({label(PROFILE_LABEL): self.profile or None, annotation(RECORD): record})
