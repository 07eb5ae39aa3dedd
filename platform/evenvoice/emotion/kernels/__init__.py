"""The steps of the paper's head that no library runs well at 16 hidden units, for CPUs and for CUDA."""
