"""The audit trails: each box's, and the service's."""
