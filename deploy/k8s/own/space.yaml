plugins: [/own/my_methods.py]
data:
  manifest: /shared/data/manifest.csv
emotion:
  variants: [baseline, shrunk, even_errors]
