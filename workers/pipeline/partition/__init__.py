"""What runs on the NPU, and why the rest does not. Regor decides; its rules are not restated here."""
