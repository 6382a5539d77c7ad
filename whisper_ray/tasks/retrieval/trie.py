"""The document ids as a tree of tokens, so that decoding can spell nothing else."""

from collections.abc import Sequence

Trie = dict[int, "Trie | str"]
"""A token leads to the tokens that may follow it. The end token leads to the id."""


def build_trie(ids: Sequence[str], spellings: Sequence[Sequence[int]], end: int) -> Trie:
    root: Trie = {}
    for name, tokens in zip(ids, spellings, strict=True):
        node = root
        for token in tokens:
            child = node.setdefault(token, {})
            assert isinstance(child, dict)
            node = child
        node[end] = name
    return root
