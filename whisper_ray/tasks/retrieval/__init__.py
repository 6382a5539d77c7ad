"""A T5 as a search index: a query in, the id of a document out."""
