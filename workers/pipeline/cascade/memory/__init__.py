"""Which bytes of each buffer are live at each step, and the addresses that follow from that."""
