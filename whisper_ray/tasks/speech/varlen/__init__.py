"""A training pass lays its windows end to end, so that no device computes any padding."""
