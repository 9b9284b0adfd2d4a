"""The experiments with memory. One that cannot be run gives its reason, and the rest go on."""

import time
from dataclasses import replace

from aliquot.gpu.observer import read_card
from aliquot.model.errors import UnavailableError
from aliquot.model.grant import HEADROOM_MIB
from aliquot.model.quantity import MIB
from aliquot.probes.audit import tenants
from aliquot.probes.audit.facts import Handover, Limits, OnChip, Residue, Rotation, Target
from aliquot.probes.audit.on_chip import watch
from aliquot.probes.audit.tasks import EXITED, KILLED, new_marker, run_task

_PAST_THE_LIMIT_MIB = 16
_TENANT_MIB = 1024
_SETTLE_SECONDS = 5.0
_POLL_SECONDS = 0.1


class Trials:
    def __init__(self, target: Target, limits: Limits, may_fill: bool) -> None:
        """Unless it `may_fill` the card, it leaves most of what is free to the others."""
        self._target, self._limits, self._may_fill = target, limits, may_fill
        self._has_limiter = "limiter" in limits.layers
        most_mib = target.usable_mib if may_fill else read_card(target.uuid).free_mib // 4
        for limit in limits.claimed:
            # With nothing to refuse us, the guard would end this container's processes.
            if limit.source == "aliquot" and limit.mib and not self._has_limiter:
                most_mib = min(most_mib, limit.mib - target.context_mib - HEADROOM_MIB)
        self._most_bytes = most_mib * MIB

    def residue(self) -> Residue:
        found = Residue(
            shown_mib=self._target.usable_mib,
            is_of_slice=self._has_limiter or "driver" in self._limits.layers,
            was_held_back=not self._may_fill,
        )
        try:
            found = replace(found, handovers=tuple(map(self._hand_over, (EXITED, KILLED))))
            size, seen = run_task(self._target.uuid, tenants.recycle, new_marker())
        except UnavailableError as error:
            return replace(found, problem=str(error))
        return replace(found, control_bytes=size, control_found_bytes=seen)

    def _hand_over(self, ending: str) -> Handover:
        uuid, marker = self._target.uuid, new_marker()
        marked_bytes = run_task(uuid, tenants.mark, marker, self._most_bytes, ending=ending)
        counts = run_task(uuid, tenants.search, marker, self._most_bytes)
        return Handover(ending, marked_bytes, *counts)

    def on_chip(self) -> OnChip:
        try:
            return OnChip("", *run_task(self._target.uuid, watch, new_marker()))
        except UnavailableError as error:
            return OnChip(str(error))

    def rotation(self) -> Rotation:
        if self._has_limiter:
            return Rotation("in a slice, NVML shows the limiter's account and not the card's")
        uuid, size = self._target.uuid, min(self._most_bytes, _TENANT_MIB * MIB)
        try:
            before_mib = read_card(uuid).used_mib
            during_mib = run_task(uuid, tenants.occupy, size, ending=KILLED)
            deadline = time.monotonic() + _SETTLE_SECONDS
            while True:
                after = read_card(uuid)
                if not (after.used_mib or after.free_mib):
                    return Rotation(after.problem)
                seen = Rotation("", before_mib, during_mib, after.used_mib, self._target.is_busy)
                if seen.has_returned or time.monotonic() > deadline:
                    return seen
                time.sleep(_POLL_SECONDS)
        except UnavailableError as error:
            return Rotation(str(error))

    def limits(self) -> Limits:
        """The memory is never touched, and is given back at once."""
        sizes = [limit.mib for limit in self._limits.claimed if limit.mib]
        if not sizes:
            return self._limits
        asked_mib = min(sizes) + _PAST_THE_LIMIT_MIB
        if not (self._may_fill or self._has_limiter) and asked_mib * MIB > self._most_bytes:
            problem = "the card is in use, and its other users could have run short"
            return replace(self._limits, problem=problem)
        task = tenants.take if self._may_fill else tenants.take_at_once
        try:
            got_mib, shown_mib = run_task(self._target.uuid, task, asked_mib * MIB)
        except UnavailableError as error:
            return replace(self._limits, problem=str(error))
        return replace(self._limits, asked_mib=asked_mib, got_mib=got_mib, shown_mib=shown_mib)
