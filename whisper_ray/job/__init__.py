"""Resolves a `Config` into a `Job`: frozen, with every `auto` decided."""
