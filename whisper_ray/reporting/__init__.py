"""What a model's predictions show, as figures and as a page."""
