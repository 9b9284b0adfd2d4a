"""Where a node's agent answers, so that `top` can reach it through the API server."""

from aliquot.model.codec import Value

USAGE_PATH = "/usage"


class Endpoint(Value, frozen=True, kw_only=True):
    port: int
    namespace: str = ""
    pod: str = ""  # empty if the agent is a process on the node
