"""`inspect --quota` as text."""

from aliquot.queries.quota import QuotaUse
from aliquot.tools.render.text import bar, table

_BAR_WIDTH = 20


def quota_text(quotas: list[QuotaUse]) -> list[str]:
    rows = [
        [
            *(quota["namespace"], quota["name"], quota["key"]),
            f"{quota['used']}/{quota['hard']} {quota['unit']}",
            bar([("#", quota["used"])], quota["hard"], _BAR_WIDTH),
        ]
        for quota in quotas
    ]
    if not rows:
        return ["No ResourceQuota limits GPUs."]
    return table([["NAMESPACE", "QUOTA", "KEY", "USED", ""], *rows])
