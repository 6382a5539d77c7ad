"""From a corpus to a schedule: readers, the index, splits and the audit."""
