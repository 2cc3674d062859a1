"""The parts of `workers.npu.decode`: register values in, typed values out."""
