# The papers' sweeps at a small size, beside `calibrated` and `nested`, for the synthetic corpus of `evenvoice demo`.
encoder:
  frames: openai/whisper-tiny
  # Tells the synthetic voices apart, but no real ones.
  speaker: frame-statistics
  layers: last

clustering:
  method: hdbscan

emotion:
  head: gru_transformer
  variants: [baseline, fair_gender, fair_speaker, fair_cluster, calibrated]
  lambdas: [0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5]
  optimiser: adam
  learning_rate: 0.003
  weight_decay: 0.001
  dropout: 0.3
  averaging_epochs: 0
  length_penalty: 0
  min_epoch_steps: 1
  epochs: 30

codes:
  methods: [dense, pca, oae, lsh, pca_lsh, obae, nested]
  bits: [20, 40, 80, 120, 160, 256]
  train_bits: [20, 40, 80, 120, 160, 256]
  # Half of the usual. By then the learning rate has fallen to 1.5% of its start.
  epochs: 200
