# The default sweep with further rivals and controls, for a study that compares fairness methods.
seeds: [0, 1, 2]

emotion:
  variants:
    - baseline
    - fair_gender
    - fair_speaker
    - fair_cluster
    - shrunk
    - grouped_sampler
    - random_groups
    - fair_residual
    - fair_corrected
    - adversarial
    - group_dro
    - robust
    - calibrated

codes: {}
