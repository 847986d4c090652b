"""What kernels are, what operators must do at the least, and what devices can do at most."""
