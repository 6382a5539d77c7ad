"""Starts or joins Ray, asks it for nodes, and decides what runs on which."""
