"""A sweep's results as text, tables, figures and one HTML page."""
