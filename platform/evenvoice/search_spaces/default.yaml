# The recommended sweep: every variant and method, each with its default settings.
emotion: {}
codes: {}
