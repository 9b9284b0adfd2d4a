"""`aliquot operator`: reads and changes a cluster that runs NVIDIA's GPU Operator."""
