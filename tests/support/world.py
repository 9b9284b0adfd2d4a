"""A card and its processes, which a test plays for the guard."""

import itertools
from dataclasses import dataclass

from aliquot.enforce.guard.guard import Guard, Rules
from aliquot.enforce.guard.processes import Process
from aliquot.enforce.guard.verdicts import Tenant, Who
from aliquot.gpu.observer import Reading

TOLERANCE = 256
ENFORCING, OBSERVING = Rules(True, TOLERANCE), Rules(False, TOLERANCE)


@dataclass(eq=False)
class Task:
    owner: str
    mib: int
    is_alive: bool = True
    has_limiter: bool = False
    is_bypassed: bool = False


class World:
    """A card, and the kernel's view of its processes. `meanwhile` runs between any two calls."""

    def __init__(self, usable=16000, **bookings):
        self.usable, self.bookings = usable, bookings
        self.tasks, self.killed, self.findings = {}, [], []
        self.managed = self.counted_twice = 0
        self.now, self.problem = 100.0, ""
        self.meanwhile = lambda: None
        self.guard = Guard(self.read, self, self.findings.append, lambda: self.now)

    def start(self, owner, mib, pid=None, **settings):
        pid = pid or next(pid for pid in itertools.count(1) if pid not in self.tasks)
        self.tasks[pid] = Task(owner, mib, **settings)
        return pid

    def end(self, pid):
        self.tasks.pop(pid).is_alive = False

    def use_of(self, owner):
        return sum(task.mib for task in self.tasks.values() if task.owner == owner)

    @property
    def free(self):
        return self.usable - self.managed - sum(task.mib for task in self.tasks.values())

    def look(self, rules=ENFORCING):
        self.now += 0.2
        return self.guard.look_at("gpu", self, rules)

    def read(self, uuid, may_reuse):
        self.meanwhile()
        figures = {pid: task.mib for pid, task in self.tasks.items()}
        for pid in list(figures)[:1]:
            figures[pid] += self.counted_twice
        reading = Reading(self.usable - self.free, self.free, figures, problem=self.problem)
        self.at_reading = {owner: self.use_of(owner) for owner in self.bookings}, self.free
        self.meanwhile()
        return reading

    def tenants(self, uuid, groups):
        kinds = dict.fromkeys(groups, ("unmanaged", 0)) | self.bookings
        return [Tenant(Who(pod=name), *kind, groups.get(name, {})) for name, kind in kinds.items()]

    def describe(self, pid, known=None):
        self.meanwhile()
        task = self.tasks.get(pid)
        return task and Process(task.owner, task.has_limiter, is_bypassed=task.is_bypassed)

    def inode(self, pid):
        return self.tasks.get(pid)

    def pin(self, pid):
        self.meanwhile()
        return self.tasks.get(pid)

    def is_alive(self, task):
        return task.is_alive

    def kill(self, task):
        self.meanwhile()
        if task.is_alive:
            self.killed.append(task)

    def unpin(self, task):
        pass

    def kinds(self):
        return [finding.kind for finding in self.findings]
