"""A view's address, and the links from it. All are relative, so a proxy may add a prefix."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from aliquot.model.errors import BadInputError

API = "api/v1/"


class Page(NamedTuple):
    items: Sequence[Any]
    number: int
    pages: int
    first: int
    last: int
    total: int


class Address(NamedTuple):
    view: str
    path: str  # from the page's root
    query: Mapping[str, str]
    namespace: str | None  # to which the view is narrowed
    pod: str | None = None

    @property
    def root(self) -> str:
        return "../" * self.path.count("/") or "./"

    @property
    def source(self) -> str:
        return API + (self.path or self.view)

    @property
    def tab(self) -> str:
        return "namespaces" if self.view in ("namespace", "pod") else self.view

    @property
    def title(self) -> str:
        name = self.view.title() if self.view == self.tab else self.pod
        return " · ".join(filter(None, (name, self.namespace)))

    def link_to(self, view: str, **query: str | None) -> str:
        """The namespace stays, so that a tenant stays in theirs."""
        kept = {} if view == "namespaces" else {"namespace": self.namespace}
        return _link("" if view == "fleet" else view, kept | query)

    def changed(self, **query: object) -> str:
        return _link(self.path, {**self.query, **query})

    def namespace_link(self, namespace: str) -> str:
        return f"namespaces/{quote(namespace, safe='')}"

    def pod_link(self, namespace: str, name: str) -> str:
        return f"{self.namespace_link(namespace)}/pods/{quote(name, safe='')}"

    def page(self, items: Sequence[Any], size: int) -> Page:
        """A list may shrink under its reader, who then gets its last page."""
        asked = self.query.get("page", "1")
        if not (asked.isascii() and asked.isdecimal() and len(asked) < 10):
            raise BadInputError(f"page: {asked[:40]!r} is no number; write one like 2")
        pages = max(1, -(-len(items) // size))
        number = max(1, min(int(asked), pages))
        before = (number - 1) * size
        shown = items[before : before + size]
        return Page(shown, number, pages, before + 1, before + len(shown), len(items))


def _link(path: str, query: Mapping[str, object]) -> str:
    given = urlencode({key: value for key, value in query.items() if value})
    return (path or "./") + f"?{given}" * bool(given)
