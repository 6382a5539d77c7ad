"""How fast each command and the data pipeline are."""
