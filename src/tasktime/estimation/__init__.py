"""The estimator and its two policies. State is a deterministic function of the samples, in order."""
