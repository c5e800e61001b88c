"""What a run asks of a learner, and the learners that need no torch."""
