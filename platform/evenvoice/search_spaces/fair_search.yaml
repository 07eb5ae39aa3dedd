# The fairness paper's variants, each with the same search for its λ and its other settings.
seeds: [0, 1, 2]

encoder:
  layers: {choice: [[0.33, 0.5, 0.67, 1.0], [0.5, 0.67], [0.67, 1.0]]}

emotion:
  variants: [baseline, fair_gender, fair_speaker, fair_cluster, shrunk]
  lambdas: {loguniform: [0.05, 8]}
  learning_rate: {loguniform: [1.0e-4, 1.0e-2]}
  weight_decay: {loguniform: [1.0e-3, 1]}
  dropout: {uniform: [0, 0.6]}
  input_dropout: {uniform: [0, 0.7]}

search: {algorithm: optuna, scheduler: asha, samples: 30}
