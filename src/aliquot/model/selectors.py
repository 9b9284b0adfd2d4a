"""A claim's CEL selectors.

Kubernetes' allocator only finds some matching card on a node. Placement must know all of them, also
on nodes that are yet to come, so it evaluates the same expressions.
"""

from functools import cache, lru_cache
from typing import Any

from aliquot.model.claims import DRIVER
from aliquot.model.errors import BadInputError

_LONGEST_ATTRIBUTE = 64
_MOST_REMEMBERED = 4096
_FIX = (
    f"a selector may use the model and the memoryMiB of device.attributes['{DRIVER}'], with CEL's "
    "own functions and those for strings"
)


def attributes_of(model: str, card_mib: int) -> dict[str, str | int]:
    return {"model": model[:_LONGEST_ATTRIBUTE], "memoryMiB": card_mib}


def check_selector(expression: str) -> None:
    if "capacity" in expression:  # A ticket's is endless.
        raise BadInputError(f"a card's capacity cannot be selected by; {_FIX}")
    if not isinstance(outcome := _outcome(expression, "", 1), bool):
        raise BadInputError(f"{outcome}; {_FIX}")


def selects(expression: str, model: str, card_mib: int) -> bool:
    return _outcome(expression, model, card_mib) is True


@lru_cache(_MOST_REMEMBERED)
def _outcome(expression: str, model: str, card_mib: int) -> bool | str:
    """Or why there is none."""
    attributes = {DRIVER: attributes_of(model, card_mib)}
    device = {"driver": DRIVER, "allowMultipleAllocations": True, "attributes": attributes}
    try:
        result = _environment().compile(expression).eval(data={"device": device})
    except (RuntimeError, TypeError) as error:
        return str(error).partition("\n")[0].rpartition(": ERROR: <input>:")[2][:200]
    if isinstance(value := result.value(), bool):
        return value
    return str(value)[:200] if str(result.type()) == "ERROR" else "it gives neither true nor false"


@cache
def _environment() -> Any:
    from cel_expr_python import cel  # It is large, and most clusters have no selector.
    from cel_expr_python.ext import ext_bindings, ext_optional, ext_strings

    extensions = [ext_strings.ExtStrings(), ext_bindings.ExtBindings(), ext_optional.ExtOptional()]
    variables = {"device": cel.Type.Map(cel.Type.STRING, cel.Type.DYN)}
    return cel.NewEnv(variables=variables, extensions=extensions)
