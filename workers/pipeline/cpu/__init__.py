"""The time that a Cortex-M55 spends on the operators that the NPU does not run."""
