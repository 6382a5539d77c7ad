"""How time and memory grow with the corpus and the number of trainers."""
