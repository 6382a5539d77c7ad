"""Reads the wanted columns of a table: CSV, TSV, JSON, Parquet or Arrow."""
