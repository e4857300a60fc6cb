# pi::cuda, the compiled GPU kernels.
