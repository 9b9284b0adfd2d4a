"""The web page: on a laptop, in the cluster and in the demo."""
