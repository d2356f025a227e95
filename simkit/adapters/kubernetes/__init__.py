"""The pod port on a Kubernetes API server."""

from simkit.adapters.kubernetes.adapter import KubernetesAdapter

__all__ = ["KubernetesAdapter"]
