"""A node's GPUs."""

from msgspec import field

from aliquot.model.codec import Value


class Gpu(Value, frozen=True, kw_only=True):
    uuid: str
    index: int
    model: str
    memory_mib: int = field(name="memoryMiB")
    reserved_mib: int = field(default=0, name="reservedMiB")
    withheld: str | None = None  # why nothing new may be placed on it

    @property
    def usable_mib(self) -> int:
        return self.memory_mib - self.reserved_mib


class Sighting(Value, frozen=True, kw_only=True):
    """What the agent found in a running container that should be limited."""

    limiter: bool
    problem: str = ""


def sighting_key(pod_uid: str, container: str) -> str:
    return f"{pod_uid}/{container}"


class Inventory(Value, frozen=True, kw_only=True):
    gpus: tuple[Gpu, ...]
    driver_version: str = ""
    simulated: bool = False
    withheld: str | None = None  # why nothing new may be placed on the node
    sightings: dict[str, Sighting] = {}

    def gpu(self, uuid: str) -> Gpu | None:
        return next((gpu for gpu in self.gpus if gpu.uuid == uuid), None)
