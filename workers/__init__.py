"""The data plane: the job runner, the compiler and the model of the hardware."""
