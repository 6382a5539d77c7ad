"""The formats of text and retrieval corpora. Each reader yields `Pair`s."""
