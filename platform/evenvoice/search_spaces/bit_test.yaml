# The ordered-embedding paper's bit test, up to 1,024 bits. It includes the speed test's 32, 40 and 48.
encoder:
  frames: none

codes:
  methods: [dense, lsh, obae, nested]
  bits: [20, 32, 40, 48, 80, 120, 160, 256, 384, 512, 768, 1024]
  train_bits: [48, 256, 1024]
