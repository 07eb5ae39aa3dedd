# The ordered-embedding paper's obAE with a searched schedule, temperature and width, beside its rivals.
seeds: [0, 1, 2]

encoder:
  frames: none

codes:
  methods: [dense, lsh, obae, nested]
  bits: [20, 40, 80, 120, 160, 256]
  train_bits: {qrandint: [256, 512, 64]}
  temperature: {loguniform: [0.03, 1]}
  learning_rate: {loguniform: [1.0e-3, 0.1]}
  rate_decay: {uniform: [0.85, 1]}

search: {algorithm: optuna, scheduler: asha, samples: 30}
