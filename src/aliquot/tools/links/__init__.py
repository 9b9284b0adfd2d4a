"""`aliquot links`: whether GPUs get the bandwidth and topology that they should."""
