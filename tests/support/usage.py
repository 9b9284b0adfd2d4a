"""An agent's report, in which namespace `mine` shares one card with `other`, and not the second."""

from aliquot.enforce.guard.guard import CardState
from aliquot.enforce.guard.history import UsageHistory
from aliquot.enforce.guard.verdicts import Tenant, Who
from aliquot.gpu.observer import Reading
from tests.support.builders import inventory

SECRET = "secret-project"


def node_usage(name, others_use_mib=5000):
    mine = Tenant(Who("1", "mine", "notebook", "main"), "enforced", 2400, {1: 1200})
    theirs = Tenant(Who("2", "other", SECRET, "main"), "enforced", 12000, {2: others_use_mib})
    history, gpus = UsageHistory(), inventory(24000, 24000).gpus
    for gpu, tenants in zip(gpus, ([mine, theirs], [theirs]), strict=True):
        used_mib = sum(tenant.used_mib for tenant in tenants)
        reading = Reading(used_mib=used_mib, free_mib=24000 - used_mib)
        history.see(gpu.uuid, CardState(reading, tenants, ""), 0)
        history.utilization[gpu.uuid] = {1: 10, 2: others_use_mib / 200}
    ending = {"namespace": "other", "name": SECRET, "container": "main", "action": "ended"}
    return {
        "name": name,
        "simulated": False,
        "guard": "enforce",
        "guardOnly": False,
        "cordoned": False,
        "problem": "",
        "gpus": [history.card_report(gpu, 0) | {"healthy": True} for gpu in gpus],
        "endings": [ending | {"secondsAgo": 1, "usedMiB": others_use_mib, "bookedMiB": 12000}],
    }
