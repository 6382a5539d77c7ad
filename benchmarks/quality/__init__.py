"""How well tuned and exported models score."""
