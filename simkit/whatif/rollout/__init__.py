"""The weight-rollout what-if."""
