# The recommended sweep: every variant and method, each with its default settings.
seeds: [0, 1, 2]

emotion: {}
codes: {}
