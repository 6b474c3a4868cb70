"""Training any model: the loop, its checkpoints, MPI, metrics, plots and export."""
