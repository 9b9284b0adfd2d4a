"""The device plugin, and what the kubelet records of this plugin and of others."""
