"""The Kubernetes API for pods and Leases, over the pod fake."""

from simkit.wire.kubernetes.vendor import Kubernetes

__all__ = ["Kubernetes"]
