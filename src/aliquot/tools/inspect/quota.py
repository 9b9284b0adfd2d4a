"""`inspect --quota` as text."""

from aliquot.queries.quota import Report
from aliquot.tools.render.text import bar, table

_BAR_WIDTH = 20


def quota_text(report: Report) -> list[str]:
    rows = [
        [
            *(quota[key] for key in ("namespace", "name", "key")),
            f"{quota['used']}/{quota['hard']} {quota['unit']}",
            bar([("#", quota["used"])], quota["hard"], _BAR_WIDTH),
        ]
        for quota in report["quotas"]
    ]
    if not rows:
        return ["No ResourceQuota limits GPUs."]
    return table([["NAMESPACE", "QUOTA", "KEY", "USED", ""], *rows])
