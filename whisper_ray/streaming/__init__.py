"""Ray Data: it makes each rank's updates on CPU workers, ahead of the loop."""
