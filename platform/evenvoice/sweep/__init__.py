"""A sweep's search space, its trials and its run folder."""
