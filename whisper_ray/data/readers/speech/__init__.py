"""The formats of speech corpora. Each reader yields `Clip`s."""
