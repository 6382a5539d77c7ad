"""How much memory a run takes, and how well the planner predicts it."""
