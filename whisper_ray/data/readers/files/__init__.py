"""Finds a corpus's files and opens them, whatever their format."""
