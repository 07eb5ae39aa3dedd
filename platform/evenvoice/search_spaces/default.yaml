# The recommended sweep: the variants and codes that a user chooses among, each with its default settings.
seeds: [0, 1, 2]

emotion: {}
codes: {}
