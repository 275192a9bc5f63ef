"""The stages after the classifier: smoothing, and the tasks that label, decode and score."""
