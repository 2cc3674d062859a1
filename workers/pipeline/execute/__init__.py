"""Run a compiled file or a source model: device, arena, reference kernels and samples."""
