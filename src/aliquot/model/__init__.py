"""The values that the parts exchange, with their codecs. Imports nothing else of ours."""
