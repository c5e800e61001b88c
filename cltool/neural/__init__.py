"""Networks as one kind of learner: all that needs torch to learn or to predict."""
