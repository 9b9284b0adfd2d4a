"""What Kubernetes needs of a DRA driver. The GPU itself still comes with the seat."""
