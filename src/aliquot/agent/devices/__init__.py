"""The node's driver and cards, their CDI specs, and NVIDIA's config for sharing them."""
