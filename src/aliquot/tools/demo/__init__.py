"""`aliquot demo`: plans manifests, and runs their pods on simulated cards."""
