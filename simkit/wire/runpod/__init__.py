"""RunPod: GraphQL, REST v1, REST v2 and the job API, over the endpoint and machine fakes."""

from simkit.wire.runpod.vendor import RunPod

__all__ = ["RunPod"]
