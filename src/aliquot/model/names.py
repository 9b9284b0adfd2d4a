"""The names that aliquot has in a cluster."""

PREFIX = "aliquot.dev/"
SCHEDULER = "aliquot"
DEFAULT_NAMESPACE = "aliquot-system"

# The GPU Operator knows GPU pods and GPU nodes by this prefix.
SEAT = "nvidia.com/gpu.aliquot"
# A gang's member that has no seat asks for none of this.
GANG_MEMBER = "gang.aliquot.dev/member"
NO_NODE = "none.aliquot.invalid"  # A pod that is bound to it runs nowhere.

REQUEST_ANNOTATION = PREFIX + "request"
ASSIGNMENT_ANNOTATION = PREFIX + "assignment"
WRITTEN_ANNOTATION = PREFIX + "written"
INVENTORY_ANNOTATION = PREFIX + "inventory"
ENDPOINT_ANNOTATION = PREFIX + "agent"
RETRY_ANNOTATION = PREFIX + "retry"
RESIZE_ANNOTATION = PREFIX + "resize"
RESIZED_ANNOTATION = PREFIX + "resized"
IN_FORCE_ANNOTATION = PREFIX + "in-force"
RESIZING_ANNOTATIONS = (RESIZE_ANNOTATION, RESIZED_ANNOTATION, IN_FORCE_ANNOTATION)
GROW_TO_ANNOTATION = PREFIX + "grow-to"
RECLAIM_AFTER_ANNOTATION = PREFIX + "reclaim-after"
PARK_AFTER_ANNOTATION = PREFIX + "park-after"
# A pod's namespace gives their defaults.
DEFAULTED_ANNOTATIONS = (GROW_TO_ANNOTATION, RECLAIM_AFTER_ANNOTATION, PARK_AFTER_ANNOTATION)
PARK_ANNOTATION = PREFIX + "park"  # an order by hand

NODE_LABEL = PREFIX + "node"
RELEASING_LABEL = PREFIX + "releasing"
MIG_LABEL = PREFIX + "mig-on-demand"  # hands over a node's cards that are in MIG mode
SLICE_LABEL = PREFIX + "slice"  # on every GPU pod but a DaemonSet's
MANAGED_LABEL = PREFIX + "managed"
ACCESS_LABEL = PREFIX + "access"
ALLOW_UNENFORCED_LABEL = PREFIX + "allow-unenforced"

DRA_DRIVER = "gpu.nvidia.com"
MPS_CONTROL = "nvidia-cuda-mps-control"
