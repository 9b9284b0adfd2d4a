"""A real Prometheus that scrapes a test cluster, with the chart's rules."""

import json
from urllib.parse import quote

import yaml

from tests.support import downloads
from tests.support.commands import MONITORING, ROOT
from tests.support.manual import blocks


def start_prometheus(cluster):
    """Returns a function that gives a query's values."""
    folder = cluster.plane.folder
    for name in ("alerts.yaml", "recording.yaml"):
        (folder / name).write_text(
            (MONITORING / name).read_text().replace("interval: 1m", "interval: 1s")
        )
    targets = [cluster.address_of(node) for node in (None, *cluster.nodes)]
    (folder / "prometheus.token").write_text(cluster.scraper_token)
    (manuals_job,) = blocks(ROOT / "docs/admin/monitoring.md", "yaml")
    job = yaml.safe_load(manuals_job) | {
        "job_name": "aliquot",
        "authorization": {"credentials_file": "prometheus.token"},  # It runs in no pod.
        "static_configs": [{"targets": targets}],
    }
    config = {
        "global": {"scrape_interval": "1s"},
        "rule_files": ["alerts.yaml", "recording.yaml"],
        "scrape_configs": [job],
    }
    (folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
    cluster.plane.place.start(
        *("prometheus", downloads.prometheus() / "prometheus"),
        *(f"--config.file={folder}/prometheus.yaml", f"--storage.tsdb.path={folder}/series"),
    )

    def query(expression):
        answer = json.loads(cluster.fetch(f"127.0.0.1:9090/api/v1/query?query={quote(expression)}"))
        return [float(result["value"][1]) for result in answer["data"]["result"]]

    return query
