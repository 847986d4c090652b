"""What kernels and operators cost: against the hardware, in chains, and from Python down."""
