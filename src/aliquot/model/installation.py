"""The names of objects that the chart installs, and that the servers and commands look for."""

OWN_PRIORITY_CLASS = "aliquot-system"
METRICS_READER = "aliquot-metrics-reader"

WEBHOOK_CONFIGURATION = "aliquot"
WEBHOOK_SERVICE = "aliquot-webhook"
WEBHOOK_SECRET = "aliquot-webhook-tls"
