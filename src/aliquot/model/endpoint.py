"""Where a node's agent answers, so that `top` can reach it through the API server."""

from aliquot.model.codec import Value

METRICS_PATH = "/metrics"
USAGE_PATH = "/usage"
USAGE_SERVICE = "aliquot-usage"  # any agent that is ready
USAGE_PROXY = f"https:{USAGE_SERVICE}:usage"  # its name for the API server's proxy, and for RBAC

HISTORY_PATH = "/history"
HISTORY_PROXY = "https:aliquot-console:history"


class Endpoint(Value, frozen=True, kw_only=True):
    port: int
    namespace: str = ""
    pod: str = ""  # empty if the agent is a process on the node
    tls: bool = False
