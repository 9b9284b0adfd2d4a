"""The Kubernetes objects that connect a cluster to aliquot."""
