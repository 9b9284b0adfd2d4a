"""Asks an autoscaler for nodes, through placeholder pods."""
