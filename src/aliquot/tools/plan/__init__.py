"""`aliquot plan`: admits and places manifests without a cluster."""
